import { isSubjectName, subject } from '#contracts/attributes';
import { formatMoney } from '#contracts/money';
import { invalid } from '#contracts/problem';
import { NAME_RULE } from '#contracts/text';
import { TOKEN_RESOURCES } from '#contracts/usage';
import { columnKey, type Header, type Row } from '#tabular/row';
import { LOST_DIGITS } from '#tabular/written-number';

/** Each field, with the other names that files give it. */
const FIELDS: Record<string, string[]> = {
  id: ['event_id', 'request_id', 'operation_id'],
  source: [],
  time: ['timestamp', 'datetime', 'created_at', 'created', 'start_time', 'date', 'day'],
  tenant_id: ['tenant'],
  outcome: [],
  currency: [],
  provider_usage: [],
  metadata: [],
  'dimensions.model': ['model_name'],
  'dimensions.provider': [],
  'dimensions.class': [],
  ...Object.fromEntries(Object.keys(subject.shape).map((name) => [`subject.${name}`, [name.replace('_id', '')]])),
  'usage.cost': ['cost_usd', 'amount', 'amount_usd', 'total_cost', 'spend'],
  'usage.input_tokens': ['prompt_tokens', 'context_tokens'],
  'usage.output_tokens': ['completion_tokens', 'generated_tokens'],
  'usage.cache_read_tokens': ['cached_tokens', 'input_cached_tokens'],
  'usage.cache_write_tokens': [],
  'usage.cache_write_1h_tokens': [],
};

const PREFIXED = /^(usage|dimensions|subject)\.(.+)$/is;
const bare = (name: string): string => name.replace(PREFIXED, '$2');

/** The field that a name stands for, and its rank among that field's names. */
const KNOWN = new Map(
  Object.entries(FIELDS).flatMap(([field, others]) =>
    [bare(field), ...others].map((name, rank) => [columnKey(name), { field, rank }] as const),
  ),
);

/** Earmark's own name for a heading, such as `team_id` for `Team`, if it has one. */
export function ownName(heading: string): string | undefined {
  const known = KNOWN.get(columnKey(heading));
  return known && bare(known.field);
}

/** Counts that are sums or parts of others, and so are safely left out. */
const IMPLIED = new Set(['tokens', 'totaltokens', 'reasoningtokens', 'maxtokens']);

export interface ImportSettings {
  /** The field for a column, by the column's name; `ignore` leaves it out. */
  readonly columns?: Readonly<Record<string, string>> | undefined;
  /** For rows that give none: `tenant_id` and attributes. */
  readonly defaults?: Readonly<Record<string, string>> | undefined;
  /** The CloudEvents source of rows that give none. */
  readonly source?: string | undefined;
}

/** The `data` of a CloudEvent, and what goes beside it. */
export interface UsageRow {
  readonly id: string | undefined;
  readonly source: string | undefined;
  readonly timeMs: number;
  readonly data: Record<string, unknown>;
}

function fieldOf(name: string): { field: string; rank: number } | undefined {
  const [, group, rest = name] = PREFIXED.exec(name) ?? [];
  const known = KNOWN.get(columnKey(rest));
  if (!group || known?.field.startsWith(`${group.toLowerCase()}.`)) return known;
  return { field: `${group.toLowerCase()}.${rest}`, rank: 0 };
}

/** Where a field goes: at the top of an event's data, or in a group such as `usage`. */
export interface FieldPath {
  readonly group: string | undefined;
  readonly name: string;
}

function pathOf(field: string): FieldPath {
  const [, group, name = field] = PREFIXED.exec(field) ?? [];
  // Any other wrong name is refused with the first row that has a value for it.
  if (name in Object.prototype) throw invalid({ field, message: NAME_RULE });
  return { group, name };
}

/** The place of a default, where any name that is not Earmark's own is a dimension. */
export function pathOfDefault(name: string): FieldPath {
  return pathOf(name === 'tenant_id' ? name : `${isSubjectName(name) ? 'subject' : 'dimensions'}.${name}`);
}

/** Puts a value in its place, unless there is one. */
export function fill(data: Record<string, unknown>, { group, name }: FieldPath, value: unknown): void {
  if (value === undefined) return;
  const holder = group === undefined ? data : ((data[group] ??= {}) as Record<string, unknown>);
  holder[name] ??= value;
}

function jsonOf(row: Row, column: number): unknown {
  const text = row.text(column);
  try {
    return text && JSON.parse(text);
  } catch {
    throw row.fault(column, 'is not JSON');
  }
}

/** Names that have lost digits would be taken for one another. */
function nameOf(row: Row, column: number): string | undefined {
  const text = row.text(column);
  if (text && /^\d(?:[.,]\d+)?E\+\d+$/i.test(text))
    throw row.fault(column, `${LOST_DIGITS}, or in JSON put it in quotes`);
  return text;
}

function readerOf(field: string, column: number): (row: Row) => unknown {
  if (field === 'usage.cost') {
    return (row) => {
      const amount = row.amount(column);
      return amount && formatMoney(amount.value);
    };
  }
  if (field.startsWith('usage.')) return (row) => row.count(column);
  if (field === 'currency') return (row) => row.requireDollars(column);
  if (field === 'outcome') return (row) => row.text(column)?.toLowerCase();
  if (field === 'provider_usage' || field === 'metadata') return (row) => jsonOf(row, column);
  return (row) => nameOf(row, column);
}

/** These go beside an event's data. */
const ENVELOPE = new Set(['id', 'source', 'time']);

/** Typed for an id that is not known, and so shared by different rows. */
const NO_ID = /^(?:[-–—?]|n\/a|none|nan|undefined)$/i;

/** Which column holds which field of a file of usage. */
export class UsageColumns {
  readonly ignored: string[] = [];
  private readonly chosen = new Map<string, { column: number; rank: number }>();
  private readonly ambiguities: { field: string; message: string }[] = [];
  private readonly readers: { path: FieldPath; read: (row: Row) => unknown }[];

  constructor(
    private readonly header: Header,
    { columns = {} }: ImportSettings,
  ) {
    const told = new Map(Object.entries(columns).map(([name, field]) => [columnKey(name), field]));
    for (const [column, name] of header.names.entries()) if (name) this.assign(column, name, told.get(columnKey(name)));
    this.readers = [...this.chosen]
      .filter(([field]) => !ENVELOPE.has(field))
      .map(([field, { column }]) => ({ path: pathOf(field), read: readerOf(field, column) }));
  }

  get isUsage(): boolean {
    const fields = [...this.chosen.keys()];
    return this.chosen.has('time') && fields.some((field) => /^usage\.|^provider_usage$/.test(field));
  }

  /** What is imported stays in the books, so a column that may be usage is never dropped or guessed at. */
  requireCertainty(): void {
    if (this.ambiguities.length > 0)
      throw invalid(...this.ambiguities.map((ambiguity) => ({ line: this.header.line, ...ambiguity })));
  }

  read(row: Row): UsageRow {
    const { chosen } = this;
    const textOf = (field: string): string | undefined => nameOf(row, chosen.get(field)?.column ?? -1);
    const time = chosen.get('time')?.column ?? -1;
    const timeMs = row.time(time) ?? row.missing(time);
    const data = {};
    for (const { path, read } of this.readers) fill(data, path, read(row));
    this.requireClearCost(row, data);
    const id = textOf('id');
    return { id: id && NO_ID.test(id) ? undefined : id, source: textOf('source'), timeMs, data };
  }

  /** A bare dash is an accountant's zero, and also a typist's empty cell. Where tokens can be priced, those differ. */
  private requireClearCost(
    row: Row,
    { usage, provider_usage: reported }: { usage?: Record<string, unknown>; provider_usage?: unknown },
  ): void {
    if (usage?.cost !== '0') return;
    const column = this.chosen.get('usage.cost')?.column ?? -1;
    if (/^[-−]$/.test(row.text(column) ?? '') && (reported || Object.values(usage).some(Number)))
      throw row.fault(column, 'could mean free or not known: write 0, or leave it empty to have the usage priced');
  }

  private assign(column: number, name: string, told: string | undefined): void {
    if (told === 'ignore' || (told === undefined && IMPLIED.has(columnKey(bare(name))))) return;
    const found = fieldOf(told ?? name);
    const remedy = `give --column "${name}=FIELD" or --column "${name}=ignore"`;
    const unknown = !found || (found.field.startsWith('usage.') && !TOKEN_RESOURCES.has(bare(found.field)));
    const suspect = unknown && found?.field !== 'usage.cost' && /token|cost|amount|spend|price|usd/i.test(name);
    if (told === undefined ? suspect : !found) {
      const message = told ? `"${told}" is no field, usage.NAME or dimensions.NAME` : `may be usage: ${remedy}`;
      return void this.ambiguities.push({ field: name, message });
    }
    if (!found) return void this.ignored.push(name);
    const rank = told === undefined ? found.rank : -1;
    const rival = this.chosen.get(found.field);
    if (!rival || rank < rival.rank) this.chosen.set(found.field, { column, rank });
    if (!rival) return;
    const names = [this.header.names[rival.column] ?? '', name];
    if (rival.rank === rank || (found.field.startsWith('usage.') && Math.min(rank, rival.rank) >= 0))
      this.ambiguities.push({ field: name, message: `means the same as "${names[0]}": ${remedy}` });
    else this.ignored.push(names[rank < rival.rank ? 0 : 1] as string);
  }
}
