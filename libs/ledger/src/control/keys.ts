import { hash, randomBytes } from 'node:crypto';
import type { Key, KeyBody } from '#contracts/control';
import { lostHash, PLATFORM } from '#contracts/events';
import { Fault } from '#contracts/problem';
import type { Caller } from '#domain/policy/caller';
import { timestamp } from '#domain/timestamp';
import type { Log } from '../log.js';

export const newSecret = (): string => `emk_${randomBytes(24).toString('base64url')}`;

/** Secrets are long and random, so a fast hash is enough. */
export const hashSecret = (secret: string): string => hash('sha256', secret, 'base64url');

const hasLostHash = (key: Caller): boolean => key.hash === lostHash(key.keyId);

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

/** Creates, lists, revokes and checks API keys. */
export class KeyService {
  constructor(private readonly log: Log) {}

  /**
   * The key that has this secret. With `trustsCache`, a key that this node knows is accepted without reading the log,
   * which suits commands: their append confirms the key.
   */
  async authenticate(secret: string, trustsCache = false): Promise<Caller> {
    const keyHash = hashSecret(secret);
    if (!trustsCache || !this.log.control.keys.has(keyHash)) await this.log.sync();
    return this.log.control.authenticate(keyHash, this.log.clock());
  }

  /** Throws if this node has learned, since it accepted the key, that the key is revoked. */
  requireLive(caller: Caller): void {
    this.log.control.authenticate(caller.hash, this.log.clock());
  }

  list(): Key[] {
    return [...this.log.control.keys.values()].map(describeKey);
  }

  /** Whether some admin key still works. */
  hasAdmin(): boolean {
    return this.unrevoked().some((key) => key.role === 'admin' && !hasLostHash(key));
  }

  /** The ids of keys that were restored without their hashes, and so must be replaced. */
  lost(): string[] {
    return this.unrevoked()
      .filter(hasLostHash)
      .map(({ keyId }) => keyId);
  }

  /** Idempotent for a given secret: one that the ledger knows already, even as revoked, is left as it is. */
  async create(body: KeyBody, author: string, secret = newSecret()): Promise<Key & { key: string }> {
    const { role, tenant_id: owner = PLATFORM, pin, name } = body;
    const data = { key_id: `key_${randomBytes(8).toString('hex')}`, hash: hashSecret(secret), role, pin, name, author };
    await this.log.changeControl(({ keys }) => (keys.has(data.hash) ? [] : [{ owner, type: 'KeyCreated', data }]));
    return { ...describeKey(this.log.control.keys.get(data.hash) as Caller), key: secret };
  }

  /** With `tenantId`, only a key of that tenant. */
  async revoke(keyId: string, author: string, tenantId?: string): Promise<Key> {
    await this.log.changeControl(({ keysById }) => {
      const key = keysById.get(keyId);
      if (tenantId !== undefined && key?.tenantId !== tenantId)
        throw new Fault('not_found', `This tenant has no key "${keyId}".`);
      if (!key) throw new Fault('not_found', `There is no key "${keyId}".`);
      if (key.revokedAtMs !== undefined) return [];
      return [{ owner: key.tenantId ?? PLATFORM, type: 'KeyRevoked', data: { key_id: keyId, author } }];
    });
    return describeKey(this.log.control.keysById.get(keyId) as Caller);
  }

  private unrevoked(): Caller[] {
    return [...this.log.control.keysById.values()].filter((key) => key.revokedAtMs === undefined);
  }
}
