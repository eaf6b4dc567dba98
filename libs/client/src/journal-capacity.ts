import type { Command } from './wire.js';

/** The longest lease, which bounds a claim whose admission is still unanswered. */
const LONGEST_LEASE_MS = 86_400_000;

export const operationKey = (command: Command): string => `${command.tenant_id ?? ''}\x1f${command.operation_id}`;

/** Counts the journal's entries, and the room promised to open reservations: a charge for each attempt, and an ending. */
export class JournalCapacity {
  private readonly claims = new Map<string, { entries: number; expiresAtMs: number }>();
  private taken = 0;
  private sweptAtMs = 0;

  constructor(readonly maxEntries: number) {}

  private fits(entries: number): boolean {
    const nowMs = Date.now();
    if (this.taken + entries > this.maxEntries && nowMs - this.sweptAtMs >= 1000) {
      // Reservations that were left to expire, or that another process ended, must not keep their room for ever.
      this.sweptAtMs = nowMs;
      for (const [key, claim] of this.claims) if (claim.expiresAtMs < nowMs) this.unclaim(key, claim.entries);
    }
    return this.taken + entries <= this.maxEntries;
  }

  claim(key: string, entries: number): boolean {
    if (!this.fits(entries)) return false;
    const claim = this.claims.get(key);
    if (claim) claim.entries += entries;
    else this.claims.set(key, { entries, expiresAtMs: Date.now() + LONGEST_LEASE_MS });
    this.taken += entries;
    return true;
  }

  unclaim(key: string, entries: number): void {
    const claim = this.claims.get(key);
    if (!claim) return;
    const freed = Math.min(entries, claim.entries);
    this.taken -= freed;
    if ((claim.entries -= freed) === 0) this.claims.delete(key);
  }

  /** An outage stops a lease from being renewed but not the work, so the room outlasts the lease by an hour. */
  keepUntil(key: string, expiresAt: string | undefined): void {
    const claim = this.claims.get(key);
    if (claim && expiresAt) claim.expiresAtMs = Date.parse(expiresAt) + 3_600_000;
  }

  /** Takes the room for one entry, from its operation's claim if it can. A charge never takes the ending's room. */
  take(command: Command): boolean {
    const key = operationKey(command);
    const claimed = this.claims.get(key)?.entries ?? 0;
    const ends = command.command !== 'charge';
    if (claimed > (ends ? 0 : 1)) this.unclaim(key, ends ? claimed : 1);
    else if (!this.fits(1)) return false;
    this.taken++;
    return true;
  }

  /** Counts entries that were found on disk, or (negative) that have left it. */
  add(entries: number): void {
    this.taken += entries;
  }
}
