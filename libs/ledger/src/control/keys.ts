import { hash, randomBytes } from 'node:crypto';
import type { Key, KeyBody } from '#contracts/control';
import { lostHash, PLATFORM } from '#contracts/events';
import { Fault, invalid } from '#contracts/problem';
import { type Caller, hasExpired } from '#domain/policy/caller';
import { withProviderId } from '#domain/policy/provider-id';
import { optionalTime, timestamp } from '#domain/timestamp';
import type { ControlFact, Log } from '../log.js';
import type { KeyUses } from './key-uses.js';

/** The author of the admin keys that nodes were started with, and of their replacement. No key's `authorOf` is this. */
const STARTUP = 'earmark';

export const newSecret = (): string => `emk_${randomBytes(24).toString('base64url')}`;

/** Secrets are long and random, so a fast hash is enough. */
export const hashSecret = (secret: string): string => hash('sha256', secret, 'base64url');

const hasLostHash = (key: Caller): boolean => key.hash === lostHash(key.keyId);

function describeKey(key: Caller, usedAtMs?: number): Key {
  return {
    key_id: key.keyId,
    role: key.role,
    tenant_id: key.tenantId,
    pin: key.pin as Key['pin'],
    name: key.name,
    created_at: timestamp(key.createdAtMs),
    expires_at: optionalTime(key.expiresAtMs),
    last_used_at: optionalTime(usedAtMs),
    revoked_at: optionalTime(key.revokedAtMs),
  };
}

function creation(body: KeyBody, author: string, secret: string): ControlFact {
  const { role, tenant_id: owner = PLATFORM, pin, name, expires_at: expiresAt } = body;
  const data = {
    key_id: `key_${randomBytes(8).toString('hex')}`,
    hash: hashSecret(secret),
    role,
    pin: pin && withProviderId(pin),
    name,
    expires_at_ms: expiresAt === undefined ? undefined : Date.parse(expiresAt),
    author,
  };
  return { owner, type: 'KeyCreated', data };
}

const revocation = ({ keyId, tenantId = PLATFORM }: Caller, author: string): ControlFact => ({
  owner: tenantId,
  type: 'KeyRevoked',
  data: { key_id: keyId, author },
});

/** Creates, lists, revokes and checks API keys. */
export class KeyService {
  constructor(
    private readonly log: Log,
    private readonly uses: KeyUses,
  ) {}

  /**
   * The key that has this secret. With `trustsCache`, a key that this node knows is accepted without reading the log,
   * which suits commands: their append confirms the key.
   */
  async authenticate(secret: string, trustsCache = false): Promise<Caller> {
    const keyHash = hashSecret(secret);
    const known = this.log.control.keys.get(keyHash);
    // A replaced admin key can come back.
    if (!trustsCache || !known || known.revokedBy === STARTUP) await this.log.sync();
    const nowMs = this.log.clock();
    const caller = this.log.control.authenticate(keyHash, nowMs);
    this.uses.note(caller.keyId, nowMs);
    return caller;
  }

  /** Throws if the key has expired since this node accepted it, or the node has learned that it is revoked. */
  requireLive(caller: Caller): void {
    this.log.control.authenticate(caller.hash, this.log.clock());
  }

  list(): Promise<Key[]> {
    return this.describe([...this.log.control.keysById.values()]);
  }

  /** With when each was last used. */
  async describe(keys: readonly Caller[]): Promise<Key[]> {
    const uses = await this.uses.read(keys.map(({ keyId }) => keyId));
    return keys.map((key) => describeKey(key, uses.get(key.keyId)));
  }

  /** Whether some admin key still works. */
  hasAdmin(): boolean {
    return this.live().some((key) => key.role === 'admin' && !hasLostHash(key));
  }

  /** How a secret stands as an admin key. It is unusable if an admin has revoked it, it has expired, or it has another role. */
  standingOf(secret: string): 'unknown' | 'live' | 'replaced' | 'unusable' {
    const keyHash = hashSecret(secret);
    // A secret that came back has a key for each time.
    const all = [...this.log.control.keysById.values()].filter((each) => each.hash === keyHash);
    const key = all.at(-1);
    if (!key) return 'unknown';
    if (all.every(({ revokedBy }) => revokedBy === STARTUP)) return 'replaced';
    return key.role === 'admin' && this.isLive(key) ? 'live' : 'unusable';
  }

  /** The ids of keys that were restored without their hashes, and so must be replaced. */
  lost(): string[] {
    return this.live()
      .filter(hasLostHash)
      .map(({ keyId }) => keyId);
  }

  async create(body: KeyBody, author: string): Promise<Key & { key: string }> {
    if (body.expires_at !== undefined && Date.parse(body.expires_at) <= this.log.clock())
      throw invalid({ field: 'expires_at', message: 'is in the past' });
    const secret = newSecret();
    await this.log.changeControl(() => [creation(body, author, secret)]);
    return { ...describeKey(this.log.control.keys.get(hashSecret(secret)) as Caller), key: secret };
  }

  /**
   * Makes known the admin key that a node is started with. If it `replaces` the keys of earlier starts, they are revoked in
   * the same write, and it may be one that was replaced itself. Gives false, and changes nothing, if it cannot serve.
   */
  async startWith(secret: string, replaces: boolean): Promise<boolean> {
    let serves = true;
    await this.log.changeControl(() => {
      const standing = this.standingOf(secret);
      const isNew = standing === 'unknown' || (standing === 'replaced' && replaces);
      serves = isNew || standing === 'live';
      if (!serves) return [];
      const earlier = replaces
        ? this.live().filter((key) => key.author === STARTUP && key.hash !== hashSecret(secret))
        : [];
      return [
        ...(isNew ? [creation({ role: 'admin', name: 'first admin key' }, STARTUP, secret)] : []),
        ...earlier.map((key) => revocation(key, STARTUP)),
      ];
    });
    return serves;
  }

  /** With `tenantId`, only a key of that tenant. A key that was only replaced is revoked for good. */
  async revoke(keyId: string, author: string, tenantId?: string): Promise<Key> {
    await this.log.changeControl(({ keysById }) => {
      const key = keysById.get(keyId);
      if (tenantId !== undefined && key?.tenantId !== tenantId)
        throw new Fault('not_found', `This tenant has no key "${keyId}".`);
      if (!key) throw new Fault('not_found', `There is no key "${keyId}".`);
      return (key.revokedBy ?? STARTUP) === STARTUP ? [revocation(key, author)] : [];
    });
    const [revoked] = await this.describe([this.log.control.keysById.get(keyId) as Caller]);
    return revoked as Key;
  }

  private isLive(key: Caller): boolean {
    return key.revokedAtMs === undefined && !hasExpired(key, this.log.clock());
  }

  private live(): Caller[] {
    return [...this.log.control.keysById.values()].filter((key) => this.isLive(key));
  }
}
