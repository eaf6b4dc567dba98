import { z } from 'zod';
import { timezone } from './policy.js';
import { REFUSAL_STATUS, type RefusalCode } from './problem.js';
import { instant, INTERVALS } from './spend.js';
import { id, name, text } from './text.js';

const MAX_ROWS = 10_000;

/** Any other name is an attribute to filter by. */
export const refusalsQuery = z
  .object({
    from: instant.optional().describe('A time, or a date in the time zone; rounded down to a quarter of an hour'),
    to: instant.optional().describe('Exclusive; rounded up to a quarter of an hour'),
    group_by: z
      .union([z.string(), z.array(z.string())])
      .default('tenant_id,rule_id,scope,reason_code')
      .transform((given) => [...new Set([given].flat().flatMap((names) => names.split(/[\s,]+/).filter(Boolean)))])
      .pipe(z.array(name.refine((given) => !['count', 'shadow', 'period'].includes(given), 'is not a group')).max(8))
      .describe('Any of tenant_id, rule_id, scope, reason_code and attributes, with commas between'),
    interval: z.enum(INTERVALS).optional(),
    timezone: timezone.default('UTC'),
    tenant_id: id.optional(),
    rule_id: id.optional(),
    reason_code: z.enum(Object.keys(REFUSAL_STATUS) as [RefusalCode]).optional(),
    shadow: z.stringbool().optional().describe('Only what shadow rules would have refused, or only real refusals'),
    limit: z.coerce.number().int().min(1).max(MAX_ROWS).default(1000),
  })
  .catchall(text);

const refusalRow = z.looseObject({
  period: z.string().optional().describe('The start of the interval'),
  tenant_id: z.string().nullish(),
  rule_id: z.string().nullish(),
  scope: z.record(z.string(), z.string()).nullish(),
  reason_code: z.string().optional(),
  shadow: z.boolean().describe('The requests were admitted, and a shadow rule would have refused them'),
  count: z.int(),
});
export type RefusalRow = z.infer<typeof refusalRow>;

export const refusals = z.object({
  rows: z.array(refusalRow).describe('By period, then the largest count first'),
  truncated: z.boolean().describe('There are more rows than the limit, or than fit in 2 MiB'),
});
export type Refusals = z.infer<typeof refusals>;
