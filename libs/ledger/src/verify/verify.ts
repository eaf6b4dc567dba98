import { Fault } from '#contracts/problem';
import { isDurable, type Shape } from '#domain/limits/shape';
import { type LongJob, shapesLock } from '#postgres/long-job';
import { markComplete, markRebuilding, TotalsSnapshot } from '#postgres/totals-snapshot';
import type { Verifier, Finding, OpenVerifier, Progress } from './verifier.js';
import { closesVerifier } from './closes.js';
import { wrongCopies } from './copies.js';
import { totalFinding } from './counter-findings.js';
import { openReservationsVerifier } from './open-reservations.js';
import { positionsVerifier } from './positions.js';
import { rollupsVerifier } from './rollups.js';
import type { Ledger } from '../ledger.js';
import { incomplete, loadControl, untrusted } from '../log.js';
import { recount } from './recount.js';

export interface VerifyOptions {
  readonly progress?: Progress | undefined;
}

export interface Report {
  /** Everything was compared, and nothing is wrong or left unrepaired. */
  readonly clean: boolean;
  /** The log was read up to here. */
  readonly position: number;
  /** What is wrong: the first of each check's findings. */
  readonly findings: Finding[];
  /** The findings that this replay repaired. */
  readonly mended: Finding[];
  /** How many findings each check had, mended or not. */
  readonly counts: Record<string, number>;
  /** What could not be compared, and why. */
  readonly unchecked: string[];
}

const MAX_LISTED = 100;

const VERIFIERS: readonly OpenVerifier[] = [
  positionsVerifier,
  rollupsVerifier,
  openReservationsVerifier,
  closesVerifier,
];

class Findings {
  readonly findings: Finding[] = [];
  readonly mended: Finding[] = [];
  readonly counts: Record<string, number> = {};

  /** Returns whether there were any findings. */
  async add(found: Iterable<Finding> | AsyncIterable<Finding>, mended: boolean): Promise<boolean> {
    let any = false;
    for await (const finding of found) {
      const count = (this.counts[finding.check] = (this.counts[finding.check] ?? 0) + 1);
      if (count <= MAX_LISTED) (mended ? this.mended : this.findings).push(finding);
      any = true;
    }
    return any;
  }
}

/** Detects lost events: even an empty append compares the log's head with the high-water mark in Redis. */
async function checkHighWaterMark({ log }: Ledger): Promise<void> {
  await log.sync();
  await log.read([]).catch((error: unknown) => {
    if (!(error instanceof Fault) || error.code !== 'budget_unverifiable') throw error;
  });
}

async function compare(ledger: Ledger, job: LongJob, options: VerifyOptions, replaying: boolean): Promise<Report> {
  const { database, counters } = ledger;
  const { progress } = options;
  const found = new Findings();
  await checkHighWaterMark(ledger);
  if (replaying) await markRebuilding(job);
  const verifiers: Verifier[] = [];
  for (const open of VERIFIERS) verifiers.push(await open(ledger, job, replaying));
  const snapshot = await TotalsSnapshot.open(job);
  const { head, complete, lostPosition } = snapshot.state;
  if (lostPosition !== null)
    await found.add([{ check: 'trust', message: untrusted().message, lost_position: lostPosition }], false);
  if (!complete) {
    const message = replaying ? 'The table earmark.totals was incomplete.' : incomplete().message;
    await found.add([{ check: 'totals', message }], replaying);
  }

  // A rule that is still being backfilled is not in force, and its totals are incomplete.
  const control = await loadControl(database, head);
  const shapes = new WeakMap<object, Shape[]>();
  const shapesOf = (tenantId: string): Shape[] => {
    const tenant = control.tenant(tenantId);
    const inForce = (shape: Shape): boolean =>
      isDurable(shape) && tenant.counted.some((rule) => rule.shape.id === shape.id);
    if (!shapes.has(tenant)) shapes.set(tenant, tenant.shapes.filter(inForce));
    return shapes.get(tenant) as Shape[];
  };
  const read: Verifier['read'] = async (events, position) => {
    for (const verifier of verifiers) await verifier.read(events, position);
    progress?.(position, head);
  };
  for await (const drifts of recount(database, snapshot, { shapesOf, read })) {
    if (replaying) await snapshot.correct(drifts);
    await found.add(
      drifts.map((drift) => totalFinding(control, drift)),
      replaying,
    );
  }
  if (replaying && !(await markComplete(job)))
    throw new Error('Rows of earmark.totals were deleted during the replay. Run it again.');

  // Redis's copies are compared with the totals, so that check is skipped while the totals are wrong.
  const unchecked: string[] = [];
  if (!counters.reachable) unchecked.push('Redis is unreachable, so its copies of the totals were not compared.');
  else if (lostPosition === null && (replaying || !found.counts.totals))
    await found.add(wrongCopies(ledger, replaying), replaying);

  for (const verifier of verifiers) {
    const drifted = await found.add(verifier.findings(), replaying && verifier.rebuild !== undefined);
    if (replaying) await verifier.rebuild?.(drifted, progress);
  }
  const { findings, mended, counts } = found;
  return { clean: findings.length + unchecked.length === 0, position: head, findings, mended, counts, unchecked };
}

/** Compares every projection with the log, each at its own position, so live traffic causes no false findings. */
export function verify(ledger: Ledger, options: VerifyOptions = {}): Promise<Report> {
  return ledger.longJobs.run(undefined, (job) => compare(ledger, job, options, false));
}

/** Verifies, and repairs what differs. It is safe under live traffic, and safe to interrupt. */
export function replay(ledger: Ledger, options: VerifyOptions = {}): Promise<Report> {
  return ledger.longJobs.run(shapesLock(), (job) => compare(ledger, job, options, true));
}
