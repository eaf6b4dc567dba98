import { z } from 'zod';
import { longList } from './problem.js';
import { text } from './text.js';

/** An entry is never split between events, so this bounds them. The largest bundled one has under 3,000 characters. */
const MAX_ENTRY_LENGTH = 16_000;
const MAX_MODELS = 20_000;

export type NameMatch =
  | { or: NameMatch[] }
  | { and: NameMatch[] }
  | { equals: string }
  | { starts_with: string }
  | { ends_with: string }
  | { contains: string }
  | { regex: string };

function isRegExp(source: string): boolean {
  try {
    return new RegExp(source) instanceof RegExp;
  } catch {
    return false;
  }
}

const simpleMatch = z.union([
  z.strictObject({ equals: text }),
  z.strictObject({ starts_with: text }),
  z.strictObject({ ends_with: text }),
  z.strictObject({ contains: text }),
  z.strictObject({ regex: text.refine(isRegExp, 'must be a regular expression') }),
]);

function nested(part: z.ZodType<NameMatch>): z.ZodType<NameMatch> {
  const parts = z.array(part);
  return z.union(
    [simpleMatch, z.strictObject({ or: parts }), z.strictObject({ and: parts })],
    'must be one of equals, starts_with, ends_with, contains, regex, or, and',
  );
}
const nameMatch = nested(nested(nested(simpleMatch)));

const dollars = z.number().min(0).max(1e9);
const tiered = z.object({ base: dollars, tiers: z.array(z.object({ start: z.int().min(0), price: dollars })).max(8) });
const rates = z.record(
  z.string().regex(/^[a-z][a-z\d_]{0,63}$/),
  z.union([dollars, tiered], 'must be a price from 0 to 1000000000, or a base with tiers'),
);
export type ListedRates = z.output<typeof rates>;

const timeOfDay = z
  .string()
  .refine((time) => Date.parse(`1970-01-01T${time}`) % 1000 === 0 && /Z|[+-]/.test(time), 'must be such as 16:30:00Z');
const constraint = z.union(
  [z.object({ start_date: z.iso.date() }), z.object({ start_time: timeOfDay, end_time: timeOfDay })],
  'must have a start_date, or a start_time and an end_time',
);
export type Constraint = z.output<typeof constraint>;

const conditional = z.object({ constraint: constraint.nullish(), prices: rates });

const isSmall = (entry: unknown): boolean => JSON.stringify(entry).length <= MAX_ENTRY_LENGTH;
const SMALL = `must be at most ${MAX_ENTRY_LENGTH} characters of JSON`;

export const listedModel = z
  .object({
    id: text,
    match: nameMatch,
    context_window: z.int().min(1).nullish(),
    prices: z.union(
      [z.array(conditional).min(1), rates],
      'must be prices from 0 to 1000000000, or a list of dated ones',
    ),
    price_variants: z.array(conditional.extend({ when: z.record(text, text) })).nullish(),
  })
  .refine(isSmall, SMALL);
export type ListedModel = z.output<typeof listedModel>;

const listedProvider = z.object({
  id: text,
  model_match: nameMatch.refine(isSmall, SMALL).nullish(),
  fallback_model_providers: z.array(text).max(32).nullish(),
  models: longList(listedModel),
});
export type ListedProvider = z.output<typeof listedProvider>;

/** A price list in the format of genai-prices. Fields that no price depends on are left out. */
export const priceList = z
  .array(listedProvider, 'must be a list of providers, as in the data.json of genai-prices')
  .max(1000)
  .refine((providers) => {
    const count = providers.reduce((sum, { models }) => sum + models.length, 0);
    return count > 0 && count <= MAX_MODELS;
  }, `must have from 1 to ${MAX_MODELS} models`);

export const priceUpdateBody = z.strictObject({
  source: text.describe('Where the list came from'),
  date: z.iso.date().optional().describe("The list's own date. Today by default"),
  providers: priceList,
});
export type PriceUpdateBody = z.output<typeof priceUpdateBody>;

const origin = { source: z.string(), date: z.string().optional() };

export const pricesUpdated = z.object({
  ...origin,
  applied: z.boolean(),
  models: z.int().describe('How many models the list has'),
  changes: z.array(
    z.object({
      provider: z.string(),
      model: z.string(),
      change: z.enum(['added', 'changed']),
      field: z.string().describe('A rate in force today, or the part of the entry that differs'),
      from: z.string().optional(),
      to: z.string().optional(),
    }),
  ),
  ignored: z.array(z.string()).describe('Kinds of price in the list that Earmark does not apply'),
});
export type PricesUpdated = z.infer<typeof pricesUpdated>;

export const modelPrices = z.object({
  model: z.string(),
  provider: z.string().optional(),
  priced_as: z.string().optional(),
  loose_match: z.boolean(),
  context_window: z.int().optional(),
  max_output_tokens: z.int().optional(),
  no_price_for: z.array(z.string()),
  rates: z.array(
    z.object({
      resource: z.string(),
      rate: z.string(),
      per: z.enum(['million', 'unit']),
      above_input_tokens: z.int().optional(),
      ...origin,
    }),
  ),
});
export type ModelPrices = z.infer<typeof modelPrices>;
