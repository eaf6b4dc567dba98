import type { Attributes } from '#contracts/attributes';
import type { Role } from '#contracts/control';
import { Fault, invalid } from '#contracts/problem';
import { withProviderId } from './provider-id.js';

/** The API key that made a request. */
export interface Caller {
  readonly keyId: string;
  readonly hash: string;
  readonly role: Role;
  /** Undefined for a key bound to no tenant. */
  readonly tenantId: string | undefined;
  readonly pin: Attributes | undefined;
  readonly name: string | undefined;
  readonly author: string;
  readonly createdAtMs: number;
  readonly expiresAtMs: number | undefined;
  revokedAtMs?: number;
  revokedBy?: string;
}

export const hasExpired = ({ expiresAtMs }: Caller, nowMs: number): boolean =>
  expiresAtMs !== undefined && expiresAtMs <= nowMs;

export const authorOf = ({ keyId, name }: Caller): string => (name ? `${name} (${keyId})` : keyId);

/** The tenant that a read is limited to; undefined spans them all. */
export function tenantFilter(caller: Caller, named: string | undefined): string | undefined {
  if (caller.tenantId === undefined || named === undefined || named === caller.tenantId)
    return caller.tenantId ?? named;
  throw new Fault('forbidden', 'tenant_id: this key is bound to another tenant');
}

export function tenantOf(caller: Caller, named: string | undefined): string {
  const tenantId = tenantFilter(caller, named);
  if (tenantId === undefined)
    throw invalid({ field: 'tenant_id', message: 'is required, because this key is bound to no tenant' });
  return tenantId;
}

/** The attributes that a caller sent, as Earmark keeps them: with the provider's one name, and the key's pins added. */
export function pinned(caller: Caller | undefined, sent: Attributes): Attributes {
  const given = withProviderId(sent);
  if (!caller?.pin) return given;
  for (const [name, value] of Object.entries(caller.pin)) {
    if ((given[name] ?? value) !== value) throw new Fault('forbidden', `${name}: this key is pinned to another value`);
  }
  return { ...given, ...caller.pin };
}

/** Whether the key's pinned attributes allow it to read something with these attributes. */
export function sees(caller: Caller | undefined, attributes: Attributes): boolean {
  if (!caller?.pin) return true;
  const named = withProviderId(attributes);
  return Object.entries(caller.pin).every(([name, value]) => named[name] === value);
}
