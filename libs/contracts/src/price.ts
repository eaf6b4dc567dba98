import { z } from 'zod';
import { name, text } from './text.js';
import { decimal, DERIVED_RESOURCES, TOKEN_RESOURCES } from './usage.js';

/** The attributes that say how a call is served, and so change its price. */
export const SERVING_NAMES = ['service_tier', 'speed', 'inference_geo'] as const;
export type Serving = { [Name in (typeof SERVING_NAMES)[number]]?: string | undefined };

const perMillion = z.strictObject({
  input_tokens: decimal.optional(),
  output_tokens: decimal.optional(),
  cache_read_tokens: decimal.optional(),
  cache_write_tokens: decimal.optional(),
  cache_write_1h_tokens: decimal.optional(),
  input_audio_tokens: decimal.optional(),
  input_image_tokens: decimal.optional(),
  input_video_tokens: decimal.optional(),
  output_audio_tokens: decimal.optional(),
  output_image_tokens: decimal.optional(),
  output_video_tokens: decimal.optional(),
});

const priceFields = z.strictObject({
  model: text.optional().describe('A name or a * pattern'),
  provider: text.optional(),
  service_tier: text.optional(),
  speed: text.optional(),
  inference_geo: text.optional(),
  same_as: text.optional().describe("The model that this name, such as a deployment's, stands for"),
  per_million: perMillion.optional(),
  tiers: z
    .array(z.strictObject({ above_input_tokens: z.int().min(1), per_million: perMillion }))
    .max(8)
    .optional(),
  per_unit: z.record(name, decimal).optional(),
  capabilities: z.array(text).max(32).optional(),
  context_window: z.int().min(1).optional(),
  max_output_tokens: z.int().min(1).optional(),
});
export type PriceSpec = z.output<typeof priceFields>;

const MODEL_FIELDS = ['per_million', 'same_as', 'capabilities', 'context_window', 'max_output_tokens'] as const;

/** Fields that are each valid but make no sense together, as [path, message]. */
function* priceProblems(spec: PriceSpec): Generator<[(string | number)[], string]> {
  const { per_million, per_unit, tiers = [] } = spec;
  const ofModel = MODEL_FIELDS.find((field) => spec[field]);
  if (!ofModel && !per_unit) yield [['per_million'], `is required, or per_unit, ${MODEL_FIELDS.slice(1).join(', ')}`];
  if (!spec.model && ofModel) yield [['model'], `is required with ${ofModel}; "*" stands for every model`];
  const besideAlias = spec.same_as && (['per_million', ...SERVING_NAMES] as const).find((field) => spec[field]);
  if (besideAlias) yield [[besideAlias], 'cannot be given with same_as; put it in an entry of its own'];
  if (per_million && !per_million.input_tokens && !per_million.output_tokens)
    yield [['per_million'], 'must price input_tokens or output_tokens: it replaces all bundled token prices'];
  if (spec.tiers && !per_million) yield [['tiers'], 'needs per_million, for the prices below the first tier'];
  for (const [index, { above_input_tokens }] of tiers.entries()) {
    if (tiers.findIndex((tier) => tier.above_input_tokens === above_input_tokens) < index)
      yield [['tiers', index, 'above_input_tokens'], 'is already the start of another tier'];
  }
  for (const resource of Object.keys(per_unit ?? {})) {
    if (TOKEN_RESOURCES.has(resource)) yield [['per_unit', resource], 'is priced in per_million'];
    else if (resource === 'cost' || DERIVED_RESOURCES.has(resource))
      yield [['per_unit', resource], 'is worked out by Earmark and cannot have a price; name a resource of your own'];
  }
}

/** One entry of a policy's `prices`. */
export const price = priceFields.check(({ value, issues }) => {
  if (issues.length > 0) return;
  for (const [path, message] of priceProblems(value)) issues.push({ code: 'custom', input: value, path, message });
});
