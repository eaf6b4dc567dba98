import { type Command, type InferCommandArguments, InvalidArgumentError, Option } from 'commander';

type Query = Readonly<Record<string, string | number | undefined>>;

/** What every command is given. */
export interface CommonOptions {
  readonly json?: boolean | undefined;
  readonly dataDir: string;
}

const DATA_DIR = '.earmark';

/** An empty name counts as none. As a path it would be the current folder. */
export function dataDirOption(description: string): Option<'--data-dir <folder>', undefined, string, string> {
  return new Option('--data-dir <folder>', description)
    .env('EARMARK_DATA_DIR')
    .default(DATA_DIR)
    .argParser((folder) => folder || DATA_DIR);
}

/** Adds a command that takes `--json` and `--data-dir`. */
export function addCommand<Usage extends string>(
  parent: Command,
  usage: Usage,
  description: string,
  isDefault = false,
): Command<InferCommandArguments<Usage>, { json?: true; dataDir: string }> {
  return parent
    .command(usage, { isDefault })
    .description(description)
    .option('--json', 'print JSON instead of a table')
    .addOption(dataDirOption('the folder of a local `earmark serve`'));
}

export function wholeNumber(min: number, max = Number.MAX_SAFE_INTEGER): (value: string) => number {
  const range = max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`;
  return (value) => {
    if (/^\d+$/.test(value) && Number(value) >= min && Number(value) <= max) return Number(value);
    throw new InvalidArgumentError(`It must be a whole number ${range}.`);
  };
}

/** Collects repeated `name=value` options or arguments into a map. */
export function pairs(pair: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [, name, value] = /^([^=]+)=(.+)$/s.exec(pair) ?? [];
  if (name === undefined || value === undefined)
    throw new InvalidArgumentError('It must be name=value, such as user_id=ada.');
  if (Object.hasOwn(earlier, name)) throw new InvalidArgumentError(`${name} is given twice.`);
  return { ...earlier, [name]: value };
}

/** For an option that picks one thing. A second value would silently replace the first. */
export function single(value: string, earlier?: string): string {
  if (earlier !== undefined && earlier !== value)
    throw new InvalidArgumentError('The option takes one value, and is given twice.');
  return value;
}

/** Joins the lists of a repeated option. */
export function joined(names: string, earlier?: string): string {
  return earlier ? `${earlier},${names}` : names;
}

/** One query from `name=value` filters and from options. */
export function queryOf(filters: Readonly<Record<string, string>> | undefined, options: Query): Query {
  const query: Record<string, Query[string]> = { ...filters };
  for (const [name, value] of Object.entries(options)) {
    if (value !== undefined && Object.hasOwn(query, name))
      throw new Error(`${name} is given both as an option and as a filter.`);
    query[name] ??= value;
  }
  return query;
}
