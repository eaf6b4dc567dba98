import { invalid } from '#contracts/problem';
import { providerId } from '#domain/policy/provider-id';
import { label, type Reader, type Recogniser, start } from './bill-cells.js';
import { type BillEntry, LESS_THAN_CACHED, type Tokens, withinInput } from './bill-entry.js';
import { dollarsOnly, requireDollarHeading, requireDollarTitle } from './bill-currency.js';
import { focus } from './bill-focus.js';
import { OWNER_COLUMNS } from './bill-owners.js';
import { classIn, lineItem } from './model-names.js';
import type { Header, Row } from '#tabular/row';
import type { Layout } from '#tabular/table';

function count(row: Row, column: string): number | undefined {
  const value = row.count(column);
  if (value !== undefined && value < 0) throw row.fault(column, 'is negative');
  return value;
}

function tokensIn(row: Row, ...counts: Parameters<typeof withinInput>): Tokens {
  const tokens = withinInput(...counts);
  if ((tokens.input ?? 0) < 0) throw row.fault('input_tokens', LESS_THAN_CACHED);
  return tokens;
}

/** Undefined if the file has no such column, and 0 if only the cell is empty. */
function counter(header: Header, name: string): (row: Row) => number | undefined {
  return header.has(name) ? (row) => count(row, name) ?? 0 : () => undefined;
}

/** A spreadsheet may have spoilt the Unix times, and leaves the ISO ones alone. */
function openAiTime(header: Header): (row: Row) => Pick<BillEntry, 'timeMs' | 'span'> {
  const [from, to] = header.has('start_time_iso') ? ['start_time_iso', 'end_time_iso'] : ['start_time', 'end_time'];
  return (row) => {
    const [timeMs, endMs] = [start(row, from, to), row.time(to)];
    return { timeMs, span: endMs === undefined ? undefined : [timeMs, endMs] };
  };
}

const openAiCost: Recogniser = (header) => {
  if (!header.has('start_time', 'amount_value')) return undefined;
  const timeOf = openAiTime(header);
  const requireDollars = dollarsOnly(header);
  return (row) => {
    requireDollars(row);
    const item = label(row, 'line_item');
    const cost = row.amount('amount_value') ?? (item === undefined ? undefined : row.missing('amount_value'));
    return { format: 'openai-cost', provider: 'openai', ...timeOf(row), cost, ...lineItem(item) };
  };
};

const openAiUsage: Recogniser = (header) => {
  if (!header.has('start_time', 'num_model_requests', 'input_tokens')) return undefined;
  const timeOf = openAiTime(header);
  const [reads, writes] = [counter(header, 'input_cached_tokens'), counter(header, 'input_cache_write_tokens')];
  return (row) => ({
    format: 'openai-usage',
    provider: 'openai',
    ...timeOf(row),
    model: label(row, 'model'),
    requests: count(row, 'num_model_requests') ?? 0,
    tokens: tokensIn(row, count(row, 'input_tokens') ?? 0, count(row, 'output_tokens') ?? 0, {
      cache_read: reads(row),
      cache_write: writes(row),
    }),
  });
};

const anthropicCost: Recogniser = (header) => {
  if (!header.has('usage_date_utc', 'cost_usd')) return undefined;
  return (row) => ({
    format: 'anthropic-cost',
    provider: 'anthropic',
    timeMs: start(row, 'usage_date_utc'),
    model: label(row, 'model'),
    tokenClass: classIn(row.text('token_type')),
    cost: row.amount('cost_usd') ?? row.missing('cost_usd'),
  });
};

const anthropicUsage: Recogniser = (header) => {
  if (!header.has('usage_date_utc', 'usage_input_tokens_no_cache', 'usage_output_tokens')) return undefined;
  const model = header.find('model_version', 'model');
  return (row) => ({
    format: 'anthropic-usage',
    provider: 'anthropic',
    timeMs: start(row, 'usage_date_utc'),
    model: label(row, model),
    tokens: {
      input: count(row, 'usage_input_tokens_no_cache') ?? 0,
      cache_read: count(row, 'usage_input_tokens_cache_read') ?? 0,
      cache_write: count(row, 'usage_input_tokens_cache_write_5m') ?? 0,
      cache_write_1h: count(row, 'usage_input_tokens_cache_write_1h') ?? 0,
      output: count(row, 'usage_output_tokens') ?? 0,
    },
  });
};

const AMOUNT =
  /^(?:(?:total|billed)[ _-]?)?(?:amount|cost|spend)(?:$|[\s_(-]+(?:in )?\(?(?:[a-z]{3}|\p{Sc})\)?$)|^usd$/iu;

const plainTable: Recogniser = (header, titles) => {
  const date = header.find('date', 'day', 'usage_date', 'date_utc', 'usage_date_utc');
  const model = header.find('model', 'model_name', 'model_id');
  const [amount, another] = header.names.filter((name) => AMOUNT.test(name));
  if (!date || !model) return undefined;
  for (const name of amount ? [amount] : header.names.filter((one) => /amount|cost|spend/i.test(one)))
    requireDollarHeading(header, name);
  if (!amount) return undefined;
  if (!/usd/i.test(amount)) for (const title of titles) requireDollarTitle(title);
  const requireDollars = dollarsOnly(header);
  if (another)
    throw invalid({ line: header.line, field: amount, message: `and ${another} could both be the cost: keep one` });
  const [reads, writes] = [counter(header, 'cache_read_tokens'), counter(header, 'cache_write_tokens')];
  const hasTokens = header.has('input_tokens', 'output_tokens');
  const requests = counter(header, 'requests');
  return (row) => {
    requireDollars(row);
    const provider = label(row, 'provider');
    const given = (column: string): number => count(row, column) ?? row.missing(column);
    return {
      format: 'table',
      provider: provider && providerId(provider),
      timeMs: start(row, date),
      model: label(row, model),
      tokenClass: classIn(row.text('token_type')),
      cost: row.amount(amount) ?? row.missing(amount),
      requests: requests(row),
      tokens: hasTokens
        ? tokensIn(row, given('input_tokens'), given('output_tokens'), {
            cache_read: reads(row),
            cache_write: writes(row),
          })
        : undefined,
    };
  };
};

function withOwners(header: Header, read: Reader): Reader {
  const columns = OWNER_COLUMNS.filter((name) => header.has(name));
  if (columns.length === 0) return read;
  return (row) => {
    const entry = read(row);
    const owners = Object.fromEntries(columns.map((name) => [name, row.cells[header.indexOf(name)]?.trim()]));
    return { ...entry, owners };
  };
}

/** For one file. */
export function billLayout(): Layout<BillEntry> {
  let above: Header[] = [];
  return {
    expected:
      'an OpenAI or Anthropic cost or usage export, a FOCUS file, or a table with the columns date, model and amount',
    recognise(header) {
      // The first rows are shown again for each separator.
      above = above.filter(({ line }) => line < header.line);
      for (const recognise of [focus, openAiCost, openAiUsage, anthropicCost, anthropicUsage, plainTable]) {
        const read = recognise(header, above);
        if (read) return withOwners(header, read);
      }
      above.push(header);
      return undefined;
    },
  };
}
