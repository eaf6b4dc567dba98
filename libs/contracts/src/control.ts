import { z } from 'zod';
import { attributeMap, attributes, match } from './attributes.js';
import { id, note, text, time } from './text.js';
import { quantity } from './usage.js';

export const role = z.enum(['reader', 'service', 'finance', 'admin']);
export type Role = z.infer<typeof role>;

export const keyBody = z
  .strictObject({
    role,
    tenant_id: id.optional(),
    pin: attributes.optional(),
    name: text.optional(),
    expires_at: time.optional().describe('From then on the key is refused'),
  })
  .check(({ value, issues }) => {
    if (value.role !== 'admin' && value.role !== 'finance') return;
    for (const field of ['tenant_id', 'pin'] as const) {
      if (value[field])
        issues.push({ code: 'custom', input: value, path: [field], message: `does not apply to ${value.role} keys` });
    }
  });
export type KeyBody = z.output<typeof keyBody>;

export const key = z.object({
  ...keyBody.shape,
  key_id: z.string(),
  created_at: z.string(),
  last_used_at: z.string().optional().describe('When a node last accepted it; up to a minute behind'),
  revoked_at: z.string().optional(),
});
export type Key = z.infer<typeof key>;

export const grantBody = z.strictObject({
  grant_id: id,
  tenant_id: id.optional().describe('Left out for a rule that all tenants share'),
  rule_id: id,
  scope: attributeMap(text).optional().describe("A value for each of the rule's per attributes"),
  amount: quantity,
  reason: note,
  expires_at: time.optional(),
});
export type GrantBody = z.output<typeof grantBody>;

export const haltBody = z.strictObject({ halt_id: id, tenant_id: id.optional(), match, reason: note });
export type HaltBody = z.output<typeof haltBody>;
