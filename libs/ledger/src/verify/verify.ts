import { Fault } from '#contracts/problem';
import { isDurable, type Shape } from '#domain/limits/shape';
import { lockShapes } from '#postgres/shape-lock';
import { markComplete, markRebuilding, Tally } from '#postgres/tally';
import { WriteBehind } from '#postgres/write-behind';
import type { Audit, Finding, OpenAudit, Progress } from './audit.js';
import { auditCloses } from './closes.js';
import { wrongCopies } from './copies.js';
import { totalFinding } from './counter-findings.js';
import { auditOpenReservations } from './open-reservations.js';
import { auditPositions } from './positions.js';
import { auditRollups } from './rollups.js';
import { overwrite } from '../projections/copies.js';
import type { Ledger } from '../ledger.js';
import { incomplete, loadControl, untrusted } from '../log.js';
import { recount } from './recount.js';

export interface VerifyOptions {
  readonly progress?: Progress | undefined;
}

export interface Report {
  /** Everything was compared, and nothing is wrong (after a replay: any more). */
  readonly clean: boolean;
  /** The log was read up to here. */
  readonly position: number;
  /** What is wrong: the first of each check's findings. */
  readonly findings: Finding[];
  /** What was wrong until this replay. */
  readonly mended: Finding[];
  /** How many findings each check had, mended or not. */
  readonly counts: Record<string, number>;
  /** What could not be compared, and why. */
  readonly unchecked: string[];
}

const MAX_LISTED = 100;

const AUDITS: readonly OpenAudit[] = [auditPositions, auditRollups, auditOpenReservations, auditCloses];

class Findings {
  readonly findings: Finding[] = [];
  readonly mended: Finding[] = [];
  readonly counts: Record<string, number> = {};

  /** Gives whether there were any. */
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

/** Any append compares the log with what Redis has seen of it, even one with no events. */
async function checkWitness({ log }: Ledger): Promise<void> {
  await log.sync();
  await log.read([]).catch((error: unknown) => {
    if (!(error instanceof Fault) || error.code !== 'budget_unverifiable') throw error;
  });
}

async function compare(
  ledger: Ledger,
  session: WriteBehind,
  options: VerifyOptions,
  mending: boolean,
): Promise<Report> {
  const { database, counters } = ledger;
  const { progress } = options;
  const found = new Findings();
  await session.query("set work_mem = '64MB'");
  await checkWitness(ledger);
  if (mending) {
    await lockShapes(session);
    await markRebuilding(session);
  }
  const audits: Audit[] = [];
  for (const open of AUDITS) audits.push(await open(ledger, session, mending));
  const tally = await Tally.open(session);
  const { head, complete, lostPosition } = tally.state;
  if (lostPosition !== null)
    await found.add([{ check: 'trust', message: untrusted().message, lost_position: lostPosition }], false);
  if (!complete) {
    const message = mending ? 'The table earmark.totals was incomplete.' : incomplete().message;
    await found.add([{ check: 'totals', message }], mending);
  }

  // A rule that is still being filled from history is not in force, and its totals are not whole yet.
  const control = await loadControl(database, head);
  const shapes = new WeakMap<object, Shape[]>();
  const shapesOf = (tenantId: string): Shape[] => {
    const tenant = control.tenant(tenantId);
    const inForce = (shape: Shape): boolean =>
      isDurable(shape) && tenant.rules.some((rule) => rule.shape.id === shape.id);
    if (!shapes.has(tenant)) shapes.set(tenant, tenant.shapes.filter(inForce));
    return shapes.get(tenant) as Shape[];
  };
  const read: Audit['read'] = async (events, position) => {
    for (const audit of audits) await audit.read(events, position);
    progress?.(position, head);
  };
  for await (const shortfalls of recount(database, tally, { shapesOf, read })) {
    if (mending) await tally.correct(shortfalls);
    await found.add(
      shortfalls.map((shortfall) => totalFinding(control, shortfall)),
      mending,
    );
  }
  if (mending && !(await markComplete(session)))
    throw new Error('Rows of earmark.totals were deleted during the replay. Run it again.');

  // Copies are set against totals, which says nothing while those are wrong.
  const unchecked: string[] = [];
  if (!counters.reachable) unchecked.push('Redis is unreachable, so its copies of the totals were not compared.');
  else if (lostPosition === null && (mending || !found.counts.totals))
    await found.add(wrongCopies(ledger, mending ? (met) => overwrite(ledger, met) : undefined), mending);

  for (const audit of audits) {
    const drifted = await found.add(audit.findings(), mending && audit.mend !== undefined);
    if (mending) await audit.mend?.(drifted, progress);
  }
  const { findings, mended, counts } = found;
  return { clean: findings.length + unchecked.length === 0, position: head, findings, mended, counts, unchecked };
}

/** Folds the log afresh and compares every projection with it, each at its own position, so live traffic is no alarm. */
export function verify(ledger: Ledger, options: VerifyOptions = {}): Promise<Report> {
  return ledger.database.session((session) => compare(ledger, new WriteBehind(session), options, false));
}

/** Verifies, and makes right what differs. It runs beside live traffic, and stopping it part-way harms nothing. */
export function replay(ledger: Ledger, options: VerifyOptions = {}): Promise<Report> {
  return ledger.database.session((session) => compare(ledger, new WriteBehind(session), options, true));
}
