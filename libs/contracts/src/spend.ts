import { z } from 'zod';
import { CALENDAR_UNITS, timezone } from './policy.js';
import { isName, NAME_RULE, text, time } from './text.js';
import { summedCount } from './usage.js';

export const INTERVALS = CALENDAR_UNITS;
export const MAX_SPEND_ROWS = 100_000;
export const MAX_ROW_RESOURCES = 200;
const MAX_GROUP_BY = 12;
const MAX_FILTER_VALUES = 100;

const figures = z.object({
  cost: z.string().describe('USD: measured, estimated and adjusted together. It leaves out what is unpriced'),
  measured_cost: z.string(),
  estimated_cost: z.string(),
  adjusted_cost: z.string().describe('Corrections, signed'),
  retry_cost: z.string().describe('The part of cost that went on attempts after the first'),
  requests: z.number(),
  attempts: z.number(),
  estimated_attempts: z.number(),
  unpriced: z.number().describe('Charges with something that has no price. Unless it is 0, cost is not the true cost'),
  unpriced_tokens: summedCount,
  input_tokens: summedCount,
  output_tokens: summedCount,
  tokens: summedCount,
  cache_read_tokens: summedCount,
  cache_write_tokens: summedCount,
  cache_write_1h_tokens: summedCount,
});
export const FIGURES = figures.keyof().options;

/** The period and group values, the figures, and each custom resource. */
export type SpendRow = z.infer<typeof figures> & Record<string, string | number | null | undefined>;

export const spendAnswer = z.object({
  rows: z.array(figures.catchall(z.union([z.string(), z.number(), z.null()]))),
  columns: z.array(z.string()).describe('The fields of every row, in order'),
  position: z.int().describe('The figures are those of the log up to here'),
  next: z.string().optional().describe('There are more rows: send the same query with this as cursor'),
  more_resources: z
    .literal(true)
    .optional()
    .describe(
      `Some row has over ${MAX_ROW_RESOURCES} custom resources. It has the first by name, and null for the rest`,
    ),
});
export type SpendAnswer = Omit<z.infer<typeof spendAnswer>, 'rows'> & { rows: SpendRow[] };

/** Spells an attribute whose name already means something else. No name has a slash. */
export const spelledOut = (attribute: string): string => `attribute/${attribute}`;
export const attributeNamed = (label: string): string =>
  label.startsWith('attribute/') ? label.slice('attribute/'.length) : label;

/** An attribute, `tenant_id`, `operation_id`, `outcome` or `attempt`. `attribute/name` is always an attribute. */
export const isLabel = (name: string): boolean => isName(attributeNamed(name));

const whole = z
  .string()
  .regex(/^\d{1,15}$/, 'must be a whole number')
  .transform(Number);
const rowCount = whole.pipe(z.number().min(1).max(MAX_SPEND_ROWS));
const list = <Item extends z.ZodType<string, string>>(item: Item): z.ZodType<string[], string | string[]> =>
  z.union([item, z.array(item).max(MAX_FILTER_VALUES)]).transform((given) => [given].flat() as string[]);

/** A `+` that was not percent-encoded arrives as a space. */
export const instant = z
  .string()
  .transform((given) => given.replace(/ (?=\d\d:\d\d$)/, '+'))
  .pipe(z.union([time, z.iso.date()], 'must be an RFC 3339 time, such as 2027-01-31T00:00:00Z, or a date'));

const parameters = z.object({
  from: instant.optional().describe('A time, or a date in the time zone. All time by default'),
  to: instant.optional().describe('Exclusive. Now by default'),
  group_by: list(z.string())
    .transform((given) =>
      [...new Set(given.flatMap((names) => names.split(',').map((name) => name.trim())))].filter(Boolean),
    )
    .pipe(z.array(z.string().refine(isLabel, NAME_RULE)).max(MAX_GROUP_BY))
    .optional()
    .describe('Attributes, operation_id, outcome or attempt, separated by commas'),
  interval: z.enum(INTERVALS).optional(),
  timezone: timezone.optional().describe('UTC by default'),
  top: rowCount.optional().describe('Only the dearest rows; with interval and group_by, in each period'),
  limit: rowCount.optional().describe('Rows in one page'),
  cursor: z
    .string()
    .regex(/^\d{1,15}_\d{1,15}_-?\d{1,16}$/, "must be an earlier answer's next")
    .optional(),
  min_position: whole.optional().describe('Wait for this write'),
  as_of: z
    .union([whole, instant], 'must be a position or an RFC 3339 time')
    .optional()
    .describe('The books as they stood at a position or a time'),
  format: z.enum(['json', 'csv']).optional(),
});
export const SPEND_PARAMETERS: ReadonlySet<string> = new Set(parameters.keyof().options);

/** Any other parameter is a filter. Given several times, it matches any of its values. */
export const spendParameters = parameters.catchall(list(text));
export type SpendParameters = z.output<typeof parameters>;
