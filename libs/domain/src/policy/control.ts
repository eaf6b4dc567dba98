import { type EventData, PLATFORM, type StoredEvent } from '#contracts/events';
import type { Policy, SharedPolicy, TenantPolicy } from '#contracts/policy';
import { Fault } from '#contracts/problem';
import { type Caller, hasExpired } from './caller.js';
import { EDITION } from './default-policy.js';
import { Grants } from './grants.js';
import { Halts } from './halts.js';
import { withProviderId } from './provider-id.js';
import type { Prices, PriceUpdate } from './prices.js';
import { type ComingRule, compileTenant, type Tenant } from './tenant.js';

/** The policy, keys, grants and halts: the state built from the control events. Every node holds all of it in memory. */
export class Control {
  /** The position and version of the last control event applied. One version sequence covers all tenants. */
  position = 0;
  version = 0;
  policyVersion = 0;
  /** The position of the last policy change. */
  policyPosition = 0;
  shared: SharedPolicy = {};
  edition = EDITION;
  /** When the shared part of the policy last changed. */
  sharedAtMs = 0;
  /** In the order of the log. It is replaced, never changed in place. */
  priceUpdates: readonly PriceUpdate[] = [];
  prices: Prices;
  readonly tenants = new Map<string, TenantPolicy>();
  /** By the hash of the secret. */
  readonly keys = new Map<string, Caller>();
  readonly keysById = new Map<string, Caller>();
  readonly grants = new Grants();
  readonly halts = new Halts();
  /** By month. */
  readonly closes = new Map<string, EventData<'MonthClosed'> & { closedAtMs: number }>();
  /** The epoch of the last attestation. From this epoch on, positions have not been reused. */
  attestedEpoch = 0;

  private readonly positions = new Map<string, number>();
  private readonly policyVersions = new Map<string, number>();
  private readonly coming = new Map<string, ComingRule[]>();
  private readonly compiled = new Map<string, Tenant>();

  constructor(private readonly pricesOf: (policy: SharedPolicy, updates: readonly PriceUpdate[]) => Prices) {
    this.prices = pricesOf(this.shared, this.priceUpdates);
  }

  apply(event: StoredEvent): void {
    if (event.position <= this.position) return;
    this.position = event.position;
    this.version = event.version;
    const { tenantId: owner, timeMs } = event;
    this.positions.set(owner, event.position);
    switch (event.type) {
      case 'CountingStarted':
        this.coming.set(owner, [
          ...event.data.rules.map((spec) => ({ spec, platform: owner === PLATFORM })),
          ...(event.data.tenant_rules ?? []).map((spec) => ({ spec, platform: false })),
        ]);
        return this.forget(owner);
      case 'PolicyChanged':
        this.policyPosition = event.position;
        if (owner === PLATFORM) this.edition = event.data.edition ?? 1;
        if (owner === PLATFORM) this.sharedAtMs = timeMs;
        return this.changePolicy(owner, event.data.policy, event.data.policy_version);
      case 'PricesUpdated':
        this.priceUpdates = [...this.priceUpdates, event.data];
        this.prices = this.pricesOf(this.shared, this.priceUpdates);
        return;
      case 'KeyCreated': {
        const { key_id: keyId, hash, role, pin, name, author, expires_at_ms: expiresAtMs } = event.data;
        const caller = {
          keyId,
          hash,
          role,
          pin: pin && withProviderId(pin),
          name,
          author,
          expiresAtMs,
          tenantId: owner === PLATFORM ? undefined : owner,
          createdAtMs: timeMs,
        };
        this.keys.set(hash, caller);
        this.keysById.set(keyId, caller);
        return;
      }
      case 'KeyRevoked': {
        const caller = this.keysById.get(event.data.key_id);
        if (caller) Object.assign(caller, { revokedAtMs: timeMs, revokedBy: event.data.author });
        return;
      }
      case 'Granted':
        return this.grants.add({ ...event.data, owner, grantedAtMs: timeMs });
      case 'GrantExpired':
        return this.grants.expire(owner, event.data);
      case 'Halted':
        return this.halts.add({ ...event.data, owner, haltedAtMs: timeMs });
      case 'HaltLifted':
        return this.halts.lift(event.data.halt_id, timeMs);
      case 'MonthClosed':
        this.closes.set(event.data.month, { ...event.data, closedAtMs: timeMs });
        return;
      case 'Attested':
        this.attestedEpoch = event.data.epoch;
        return;
      default:
    }
  }

  authenticate(hash: string, nowMs: number): Caller {
    const caller = this.keys.get(hash);
    if (!caller) throw new Fault('unauthenticated', 'The key is not known.');
    if (caller.revokedAtMs !== undefined) throw new Fault('unauthenticated', 'The key is revoked.');
    if (hasExpired(caller, nowMs)) throw new Fault('unauthenticated', 'The key has expired.');
    return caller;
  }

  tenant(tenantId: string): Tenant {
    // Tenants that the policy does not name share one compiled entry, so the cache stays bounded.
    const name = this.tenants.has(tenantId) || this.coming.has(tenantId) ? tenantId : PLATFORM;
    let tenant = this.compiled.get(name);
    if (!tenant) {
      const coming = [...new Set([PLATFORM, name])].flatMap((owner) => this.coming.get(owner) ?? []);
      tenant = compileTenant(this.shared, this.tenants.get(name), coming, this.edition);
      this.compiled.set(name, tenant);
    }
    return tenant;
  }

  /** Whether any control event that affects the tenant is after the position. */
  changedSince(position: number, tenantId: string): boolean {
    return Math.max(this.positions.get(PLATFORM) ?? 0, this.positions.get(tenantId) ?? 0) > position;
  }

  /** The version of the last policy change that affects the tenant. */
  policyVersionOf(tenantId: string): number {
    return Math.max(this.policyVersions.get(PLATFORM) ?? 0, this.policyVersions.get(tenantId) ?? 0);
  }

  get policy(): Policy {
    return this.tenants.size === 0 ? this.shared : { ...this.shared, tenants: Object.fromEntries(this.tenants) };
  }

  private changePolicy(owner: string, policy: SharedPolicy | TenantPolicy | null, version: number): void {
    // A new edition writes the shared part again under the version that it had.
    this.policyVersion = Math.max(this.policyVersion, version);
    this.policyVersions.set(owner, version);
    if (owner === PLATFORM) {
      this.shared = policy as SharedPolicy;
      this.prices = this.pricesOf(this.shared, this.priceUpdates);
      this.coming.clear();
    } else {
      if (policy) this.tenants.set(owner, policy as TenantPolicy);
      else this.tenants.delete(owner);
      this.coming.delete(owner);
    }
    this.forget(owner);
  }

  private forget(owner: string): void {
    if (owner === PLATFORM) this.compiled.clear();
    else this.compiled.delete(owner);
  }
}
