import { type EventData, PLATFORM } from '#contracts/events';
import { SEPARATOR } from '#contracts/text';
import { max, min, parseAmount } from '../amounts.js';
import { DEFAULT_CEILINGS } from './default-policy.js';
import type { Rule } from './rule.js';

export type Grant = EventData<'Granted'> & {
  readonly owner: string;
  readonly grantedAtMs: number;
  expired?: EventData<'GrantExpired'>;
};

/** The key of a grant's rule and scope. It stays the same when the rule's limit, window or match changes. */
function target(owner: string, ruleId: string, scope: Record<string, string>): string {
  return JSON.stringify([owner, ruleId, Object.entries(scope).toSorted(([a], [b]) => (a < b ? -1 : 1))]);
}

export class Grants {
  private readonly byId = new Map<string, Grant>();
  private readonly byTarget = new Map<string, Grant[]>();
  private readonly owners = new Set<string>();
  private readonly expiring = new Set<Grant>();
  /** When the next grant is due to have its unspent part taken back. */
  nextExpiryMs = Infinity;

  add(grant: Grant): void {
    const key = target(grant.owner, grant.rule_id, grant.scope);
    this.byId.set(grant.owner + SEPARATOR + grant.grant_id, grant);
    this.byTarget.set(key, [...(this.byTarget.get(key) ?? []), grant]);
    this.owners.add(grant.owner);
    if (grant.expires_at_ms === undefined) return;
    this.expiring.add(grant);
    this.nextExpiryMs = Math.min(this.nextExpiryMs, grant.expires_at_ms);
  }

  expire(owner: string, expired: EventData<'GrantExpired'>): void {
    const grant = this.get(owner, expired.grant_id);
    if (!grant) return;
    grant.expired = expired;
    this.expiring.delete(grant);
    this.nextExpiryMs = Infinity;
    for (const { expires_at_ms: expiresAtMs = Infinity } of this.expiring)
      this.nextExpiryMs = Math.min(this.nextExpiryMs, expiresAtMs);
  }

  get(owner: string, grantId: string): Grant | undefined {
    return this.byId.get(owner + SEPARATOR + grantId);
  }

  list(): Grant[] {
    return [...this.byId.values()];
  }

  /** The owners of the grants whose time is up, and whose unspent part has not been taken back yet. */
  ownersDue(nowMs: number): Set<string> {
    const expiring = nowMs < this.nextExpiryMs ? [] : [...this.expiring];
    return new Set(expiring.filter(({ expires_at_ms: atMs = Infinity }) => atMs <= nowMs).map(({ owner }) => owner));
  }

  /** How far the rule's limit is raised for this scope at this time. */
  raise(rule: Rule, tenantId: string, scope: Record<string, string>, timeMs: number): bigint {
    const owner = rule.shape.platform ? PLATFORM : tenantId;
    if (!this.owners.has(owner)) return 0n;
    let raise = 0n;
    for (const grant of this.inForce(rule, owner, scope, timeMs)) {
      raise += parseAmount(rule.resource, grant.expired?.spent ?? grant.amount);
    }
    return raise;
  }

  /**
   * The part of a grant that was spent, given its counter's level at expiry. Spend is set first against the rule's own
   * limit, then against the grants that expire soonest. Only a counter that accumulates can have spent any.
   */
  spentOf(grant: Grant, rule: Rule, level: bigint): { spent: bigint; spentTo: bigint } {
    if (rule.shape.kind !== 'total' || rule.shape.window.rollingMs || rule.shape.isCapacity)
      return { spent: 0n, spentTo: 0n };
    const amount = (text: string): bigint => parseAmount(rule.resource, text);
    const start = max(rule.limit, amount(grant.level));
    let from = start;
    for (const { expired } of this.inForce(rule, grant.owner, grant.scope, grant.grantedAtMs)) {
      // Only what another grant paid for is set aside: spend from before that one was made is still this one's.
      if (expired) from += max(0n, min(amount(expired.spent), amount(expired.spent_to) - start));
    }
    const spent = max(0n, min(level - from, amount(grant.amount)));
    return { spent, spentTo: spent > 0n ? from + spent : 0n };
  }

  /** On a calendar window a grant belongs to the period it was made in, or it could be spent once in each. */
  private inForce(rule: Rule, owner: string, scope: Record<string, string>, timeMs: number): Grant[] {
    const { window } = rule.shape;
    // A grant on a default ceiling from when all tenants shared it still serves each of them.
    const scopes = 'tenant_id' in scope && DEFAULT_CEILINGS.includes(rule.spec) ? [scope, {}] : [scope];
    return scopes
      .flatMap((each) => this.byTarget.get(target(owner, rule.id, each)) ?? [])
      .filter(
        (grant) =>
          grant.resource === rule.resource &&
          (window.rollingMs !== undefined ||
            window.periodAt(grant.grantedAtMs).startMs === window.periodAt(timeMs).startMs),
      );
  }
}
