import { PLATFORM } from '#contracts/events';
import { Fault } from '#contracts/problem';
import type { Close } from '#contracts/statements';
import type { Control } from '#domain/policy/control';
import { timestamp } from '#domain/timestamp';
import type { Ledger } from '#ledger/ledger';
import { digestLog } from '#ledger/archive/log-digest';
import { openOperations } from '#postgres/event-rows';
import { readStatementRows } from './statement-rows.js';
import { readHeadAndCloses, STATEMENT_ATTRIBUTES, statementsDigest, statementsOf, totalOf } from './statements.js';
import { monthStartMs } from '../utc-calendar.js';

/** In order of month. */
export function listCloses({ closes }: Control): Close[] {
  return [...closes.values()]
    .map(({ closedAtMs, first_position: _, providers: __, ...close }) => ({
      ...close,
      closed_at: timestamp(closedAtMs),
    }))
    .toSorted((a, b) => a.month.localeCompare(b.month));
}

async function requireEnded({ log, database }: Ledger, month: string, head: number): Promise<void> {
  const endMs = monthStartMs(month, 1);
  if (log.clock() < endMs)
    throw new Fault('conflict', `${month} is not over: it can be closed from ${timestamp(endMs)}.`);
  const open = await openOperations(database, endMs, head);
  if (!open[0]) return;
  const named = open.map(({ tenantId, operationId }) => `"${operationId}" of tenant "${tenantId}"`).join(', ');
  throw new Fault(
    'conflict',
    `${month} has open reservations (${open[0].count}), among them ${named}. Settle or release them, or let them expire.`,
  );
}

/** Seals a month at the log's head, beside live traffic. A month that is closed already stays as it is. */
export async function closeMonth(
  ledger: Ledger,
  month: string,
  author: string,
): Promise<Close & { replayed: boolean }> {
  const { log, database } = ledger;
  let replayed = true;
  for (;;) {
    const { id, epoch } = log;
    const { head, closes } = await readHeadAndCloses(ledger);
    if (closes.has(month))
      return { ...(listCloses(log.control).find((one) => one.month === month) as Close), replayed };
    await requireEnded(ledger, month, head);
    const [{ digest, altered }, { rows, firstPosition, providers }] = await Promise.all([
      digestLog(database, closes, head),
      readStatementRows(database, { closes, after: 0, to: head, month, by: STATEMENT_ATTRIBUTES }),
    ]);
    if (altered[0])
      throw new Fault(
        'conflict',
        `The log has been altered since ${altered[0].month} was closed. Run "earmark verify".`,
      );
    const data = {
      month,
      author,
      position: head,
      digest,
      first_position: firstPosition,
      statements_digest: statementsDigest(rows),
      providers,
      cost: totalOf(statementsOf(rows)),
    };
    await log.changeControl((control) => {
      // Another close can move corrections into this month, and a new epoch can bring other events.
      replayed = control.closes.size !== closes.size || log.id !== id || log.epoch !== epoch;
      return replayed ? [] : [{ owner: PLATFORM, type: 'MonthClosed', data }];
    });
  }
}
