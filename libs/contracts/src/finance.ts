import { z } from 'zod';
import { attributeMap, dimensions, subject } from './attributes.js';
import { longList } from './problem.js';
import { id, isName, NAME_RULE, note, text, time } from './text.js';
import { DERIVED_RESOURCES, MAX_COUNT, MAX_RESOURCES, signedDecimal } from './usage.js';

/** The tenant of spend that no tenant can be shown to have caused. */
export const UNATTRIBUTED = 'unattributed';

/** Disjoint classes of token: `input` is what was neither read from a cache nor written to one. */
export const tokenClass = z.enum(['input', 'cache_read', 'cache_write', 'cache_write_1h', 'output']);
export type TokenClass = z.infer<typeof tokenClass>;

const day = z.iso.date('must be a UTC day, such as 2027-01-31');
const month = z.string().regex(/^\d{4}-\d\d$/, 'must be a UTC month, such as 2027-01');
const money = z.string().describe('USD');
const count = z.int().min(-MAX_COUNT).max(MAX_COUNT);
const match = attributeMap(text).describe('Only spend with these attribute values');
const movesBudgets = z.boolean().default(false).describe('Whether budgets and quotas count it too');

const billFormat = z.enum([
  'openai-cost',
  'openai-usage',
  'anthropic-cost',
  'anthropic-usage',
  'focus',
  'earmark-focus',
  'table',
]);
export type BillFormat = z.infer<typeof billFormat>;

/** A provider's file, added up by day and model. */
const bill = z.strictObject({
  name: text,
  format: billFormat,
  rows: z.int().min(0),
  skipped_rows: z.int().min(0).describe('Tax, credits and services other than models'),
  first_day: day,
  last_day: day,
  days: longList(day).describe('The days that it covers'),
  partial_days: longList(day).default([]).describe('The days of which it has only some hours'),
  empty_answer: z
    .boolean()
    .default(false)
    .describe('Only empty buckets, which could be of costs or of one kind of usage'),
  continues_on: longList(day)
    .default([])
    .describe('Where further pages of an API answer start that are not in the file'),
  owners: z
    .record(text, longList(text))
    .default({})
    .describe('Digests of the projects, keys and so on that its rows name, by column'),
  has_cost: z.boolean(),
  has_tokens: z.boolean(),
  providers: z.array(text).max(100),
  totals: longList(
    z.strictObject({
      day,
      model: text.optional(),
      provider: text.optional(),
      corrected_in: month.optional().describe('The later billing month that adds this to the day'),
      cost: signedDecimal,
      rounding: signedDecimal.describe('How far the rounding of its rows can have moved the cost'),
      class_costs: z.partialRecord(tokenClass, signedDecimal).optional(),
      tokens: z.partialRecord(tokenClass, count.min(0)).optional(),
      requests: count.min(0).optional(),
    }),
  ),
  rounding: signedDecimal.describe('Half of the last decimal place that the file writes'),
});
export type Bill = z.infer<typeof bill>;

export const reconcileOptions = z.strictObject({
  provider: text.optional().describe("The ledger's name for the provider, if it is not the file's"),
  match: match.default({}),
  as_price: z.boolean().default(false).describe('Take what the data cannot explain for a difference in price'),
  apply: z.boolean().default(false),
  moves_budgets: movesBudgets,
  reason: note.optional(),
});
export const reconcileBody = reconcileOptions.extend({ bills: z.array(bill).min(1).max(100) });
export type ReconcileBody = z.infer<typeof reconcileBody>;

export const cause = z.enum([
  'price_differs',
  'tokens_differ',
  'estimated',
  'unpriced',
  'only_at_provider',
  'only_in_ledger',
  'corrected',
  'unexplained',
]);
export type Cause = z.infer<typeof cause>;

const difference = z.object({
  day,
  provider: z.string().nullable(),
  model: z.string().nullable().describe('Null where the file names none'),
  cause,
  amount: money.describe("The part of the provider's cost less the ledger's that has this cause"),
  provider_cost: money.nullable().describe('Of the day and model; null if the file has only tokens'),
  ledger_cost: money,
  classes: z.array(
    z.object({
      class: tokenClass,
      provider_cost: money.optional(),
      ledger_cost: money.optional(),
      provider_tokens: z.number().optional(),
      ledger_tokens: z.number(),
    }),
  ),
  shares: z.array(z.object({ tenant_id: z.string(), amount: money })).describe('Where applying books it'),
});
export type Difference = z.infer<typeof difference>;

const reconciliationSummary = z.object({
  reconciliation_id: z.string(),
  time: z.string(),
  author: z.string(),
  files: z.array(bill.pick({ name: true, format: true, rows: true, skipped_rows: true, partial_days: true })),
  providers: z.array(z.string()),
  first_day: day,
  last_day: day,
  match: z.record(z.string(), z.string()),
  status: z.enum(['agrees', 'differs', 'applied']),
  provider_cost: money.nullable().describe('Null if the files have only tokens'),
  ledger_cost: money.describe('Before any adjustments of this run'),
  difference: money.describe('The sum of the differences; what lies within rounding is left out'),
  causes: z.array(z.object({ cause, count: z.int(), amount: money })),
  adjustments: z.int().describe('How many were posted'),
  position: z.int().describe('The books are as of this position, after any adjustments'),
});
export type ReconciliationSummary = z.infer<typeof reconciliationSummary>;

export const reconciliation = reconciliationSummary.extend({ differences: z.array(difference) });
export type Reconciliation = z.infer<typeof reconciliation>;

/** `GET /v1/reconciliations`, newest first. */
export const reconciliationList = z.object({ reconciliations: z.array(reconciliationSummary) });

const signedUsage = z
  .object({ cost: signedDecimal.optional() })
  .catchall(count)
  .check(({ value, issues }) => {
    const names = Object.keys(value);
    if (names.length === 0 || names.length > MAX_RESOURCES)
      issues.push({ code: 'custom', input: value, message: `must have 1 to ${MAX_RESOURCES} resources` });
    for (const name of names.filter((one) => !isName(one) || DERIVED_RESOURCES.has(one)))
      issues.push({
        code: 'custom',
        input: value,
        path: [name],
        message: isName(name) ? 'is derived by Earmark' : NAME_RULE,
      });
  });

export const adjustBody = z.strictObject({
  adjustment_id: id.describe('Sent again with the same content, it is recorded once'),
  tenant_id: id,
  usage: signedUsage.describe('Signed amounts, such as { "cost": "-1.5" }'),
  time: z
    .union([day, time], 'must be a UTC day or an RFC 3339 time')
    .optional()
    .describe('Whose books it corrects; now by default'),
  subject: subject.optional(),
  dimensions: dimensions.optional(),
  reason: note,
  moves_budgets: movesBudgets,
});
export type AdjustBody = z.infer<typeof adjustBody>;

export const adjustment = z.object({ adjustment_id: z.string(), position: z.int(), replayed: z.boolean() });
export type Adjustment = z.infer<typeof adjustment>;

export const repriceBody = z
  .strictObject({
    from: day,
    to: day.describe('Exclusive'),
    match: attributeMap(text).default({}).describe('Only spend with these attribute values, or `*` patterns'),
    apply: z.boolean().default(false).describe('Without it, nothing is written'),
    moves_budgets: movesBudgets,
    reason: note.optional(),
  })
  .refine(({ from, to }) => from < to, { path: ['to'], message: 'must be after from, since it is exclusive' })
  .refine(({ apply, reason }) => !apply || reason, { path: ['reason'], message: 'is required to apply' });
export type RepriceBody = z.infer<typeof repriceBody>;

export const repricing = z.object({
  applied: z.boolean(),
  difference: money,
  rows: z.array(
    z.object({
      tenant_id: z.string(),
      model: z.string().nullable(),
      charges: z.int(),
      old_cost: money,
      new_cost: money,
      difference: money,
    }),
  ),
  left_alone: z
    .partialRecord(z.enum(['given_cost', 'estimated', 'counts_not_kept', 'no_price', 'reconciled']), z.int())
    .describe('Charges that cannot be repriced, by cause'),
  adjustments: z.int(),
  position: z.int(),
});
export type Repricing = z.infer<typeof repricing>;
