import { hash, randomBytes } from 'node:crypto';
import type { Key, KeyBody } from '#contracts/control';
import { PLATFORM } from '#contracts/events';
import { Fault } from '#contracts/problem';
import type { Caller } from '#domain/policy/caller';
import { timestamp } from '#domain/timestamp';
import type { Log } from '../log.js';

export const newSecret = (): string => `emk_${randomBytes(24).toString('base64url')}`;

/** Secrets are long and random, so a fast hash is enough. */
export const hashSecret = (secret: string): string => hash('sha256', secret, 'base64url');

export function describeKey({ keyId, role, tenantId, pin, name, createdAtMs, revokedAtMs }: Caller): Key {
  return {
    key_id: keyId,
    role,
    tenant_id: tenantId,
    pin: pin as Key['pin'],
    name,
    created_at: timestamp(createdAtMs),
    revoked_at: revokedAtMs === undefined ? undefined : timestamp(revokedAtMs),
  };
}

/** A secret that the ledger knows already, even as revoked, is left as it is. */
export async function createKey(
  log: Log,
  body: KeyBody,
  author: string,
  secret = newSecret(),
): Promise<Key & { key: string }> {
  const { role, tenant_id: owner = PLATFORM, pin, name } = body;
  const data = { key_id: `key_${randomBytes(8).toString('hex')}`, hash: hashSecret(secret), role, pin, name, author };
  await log.changeControl(({ keys }) => (keys.has(data.hash) ? [] : [{ owner, type: 'KeyCreated', data }]));
  return { ...describeKey(log.control.keys.get(data.hash) as Caller), key: secret };
}

export async function revokeKey(log: Log, keyId: string, author: string): Promise<Key> {
  await log.changeControl(({ keysById }) => {
    const key = keysById.get(keyId);
    if (!key) throw new Fault('not_found', `There is no key "${keyId}".`);
    if (key.revokedAtMs !== undefined) return [];
    return [{ owner: key.tenantId ?? PLATFORM, type: 'KeyRevoked', data: { key_id: keyId, author } }];
  });
  return describeKey(log.control.keysById.get(keyId) as Caller);
}
