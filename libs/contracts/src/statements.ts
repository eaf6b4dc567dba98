import { z } from 'zod';
import { MAX_ATTRIBUTES } from './attributes.js';
import { id, name } from './text.js';
import { summedCount } from './usage.js';

const money = z.string().describe('USD');

export const month = z
  .string()
  .regex(/^(?:19[7-9]\d|[2-8]\d{3})-(?:0[1-9]|1[0-2])$/, 'must be a UTC month, such as 2027-01');

export const close = z.object({
  month,
  closed_at: z.string(),
  author: z.string(),
  position: z.int().describe('The statements and the digest are of the log up to here'),
  digest: z.string().describe('Keep it outside the database'),
  statements_digest: z.string(),
  cost: money,
});
export type Close = z.infer<typeof close>;

const statementLine = z.object({
  corrects: month.nullable().describe('The closed month that the line corrects'),
  provider: z.string().nullable(),
  model: z.string().nullable(),
  cost: money,
  estimated_cost: money,
  adjusted_cost: money,
  input_tokens: summedCount,
  output_tokens: summedCount,
  requests: z.int(),
  unpriced: z.int().describe('Charges that have no price, and so are not in the cost'),
});
export type StatementLine = z.infer<typeof statementLine>;
export const AMOUNTS = statementLine.omit({ corrects: true, provider: true, model: true }).keyof().options;

const statement = z.object({
  tenant_id: z.string(),
  cost: money.describe('Corrections included'),
  corrections_cost: money,
  lines: z.array(statementLine),
});
export type Statement = z.infer<typeof statement>;

export const statements = z.object({
  month,
  status: z.enum(['open', 'closed']),
  position: z.int(),
  digest: z.string().nullable(),
  cost: money,
  statements: z.array(statement),
});
export type Statements = z.infer<typeof statements>;

export const statementsQuery = z.strictObject({ tenant_id: id.optional() });

export const eventsExportQuery = z.strictObject({
  after: z.coerce.number().int().min(0).default(0).describe('Only the events after this position'),
  key_hashes: z.stringbool().optional().describe('By default an admin key gets them; no other key can'),
});

export const spendExportQuery = z.strictObject({
  month: month.optional().describe('All months by default'),
  tenant_id: id.optional(),
  format: z.enum(['csv', 'json']).default('csv'),
  by: z
    .string()
    .default('team_id')
    .transform((list) => [...new Set(list.split(',').map((item) => item.trim()))])
    .transform((names) => names.filter((item) => !['', 'tenant_id'].includes(item)))
    .pipe(z.array(name).max(MAX_ATTRIBUTES))
    .describe('Attributes to split each tenant by, separated by commas'),
});
export type SpendExportQuery = z.infer<typeof spendExportQuery>;

export const spendExport = z.object({
  rows: z
    .array(z.record(z.string(), z.union([z.string(), z.number(), z.null()])))
    .describe('The CSV’s rows, by column'),
});
