import { z } from 'zod';
import { attributes } from '#contracts/attributes';
import { CONTROL_STREAM, type NewEvent, PLATFORM } from '#contracts/events';
import { formatMoney } from '#contracts/money';
import { rowOf } from '#contracts/upcast';
import { Fault, invalid, parse } from '#contracts/problem';
import { id, note, text, time } from '#contracts/text';
import { usage } from '#contracts/usage';
import { amountOf, isZero } from '#domain/amounts';
import { privateStream } from '#domain/operation/command';
import { digest } from '#domain/digest';
import { withProvider } from '#domain/operation/quote';
import type { Kafka } from '#kafka/kafka';
import type { Ledger } from '#ledger/ledger';
import { loadControl } from '#ledger/log';
import { insertRows } from '#postgres/event-rows';
import { scanControlEvents } from '#postgres/read-events';
import { lockLog, markIncomplete, setLedger } from '#postgres/repair';
import type { Repair } from '#ledger/recovery/restore';
import { timeWithin } from '../utc-calendar.js';
import { readHighWaterMarks, highestPosition, unseenEpoch } from '#ledger/recovery/high-water-marks';

const MAX_ENTRIES = 100_000;

const attestation = z.strictObject({
  author: text,
  evidence: note,
  /** What was spent and is not in the ledger. */
  spend: z
    .array(
      z.strictObject({
        tenant_id: id,
        usage,
        attributes: attributes.default({}),
        time: z.union([z.iso.date(), time], 'must be a UTC day or an RFC 3339 time').optional(),
      }),
    )
    .max(MAX_ENTRIES),
});
export type Attestation = z.input<typeof attestation>;

function usedAt(given: string | undefined, nowMs: number): number {
  if (given === undefined) return nowMs;
  return given.includes('T') ? Date.parse(given) : timeWithin(given, nowMs);
}

/**
 * Gives up the lost events, and books an operator's statement of the spend in their place. The events, the new epoch
 * and the ledger's trust are one transaction, so no other write can take a position in the old epoch.
 */
export async function attest(ledger: Ledger, given: Attestation, kafka?: Kafka): Promise<Repair> {
  const { author, evidence, spend } = parse(attestation, given);
  const fingerprint = digest([author, evidence, spend], 22);
  const timeMs = ledger.log.clock();
  const misdated = spend.find((entry) => usedAt(entry.time, timeMs) > timeMs || usedAt(entry.time, timeMs) < 0);
  if (misdated) throw invalid({ field: 'time', message: `${misdated.time} must be between 1970 and now` });
  const ledgerId = ledger.log.id;
  const { seen, unreachable } = await readHighWaterMarks(ledger, ledgerId, kafka);
  return ledger.database.transaction(async (transaction) => {
    const state = await lockLog(transaction);
    const { head } = state;
    if (state.id !== ledgerId) throw new Fault('conflict', 'The database was replaced meanwhile. Nothing was changed.');
    const control = await loadControl(transaction, head);
    const highestSeen = Math.max(highestPosition(seen, control.attestedEpoch), state.lostPosition ?? 0);
    const done = { ledger_id: ledgerId, lost_position: null, unheard: unreachable };
    if (state.lostPosition === null && highestSeen <= head) {
      for await (const { events } of scanControlEvents(transaction, 0, head))
        if (events.some((event) => event.type === 'Attested' && event.data.fingerprint === fingerprint))
          return { ...done, events_added: 0, position: head };
    }
    const epoch = unseenEpoch([state, ...seen], state.nowMs);
    const cost = formatMoney(spend.reduce((sum, entry) => sum + amountOf(entry.usage, 'cost'), 0n));
    const attested: NewEvent = {
      type: 'Attested',
      tenantId: PLATFORM,
      operationId: CONTROL_STREAM,
      version: control.version + 1,
      timeMs,
      data: { fingerprint, author, evidence, cost, lost_position: highestSeen > head ? highestSeen : null, epoch },
    };
    const adjustments = spend
      .filter((entry) => !isZero(entry.usage))
      .map((entry, index): NewEvent => {
        const usedAtMs = usedAt(entry.time, timeMs);
        const adjustmentId = `attest-${epoch}-${index + 1}`;
        return {
          type: 'Adjusted',
          tenantId: entry.tenant_id,
          operationId: privateStream('adjust', 'attest', adjustmentId),
          version: 1,
          timeMs,
          data: {
            author,
            reason: evidence,
            adjustment_id: adjustmentId,
            kind: 'attest',
            attributes: withProvider(entry.attributes, control.prices, usedAtMs),
            usage: entry.usage,
            used_at_ms: usedAtMs,
            moves_budgets: true,
          },
        };
      });
    const rows = [attested, ...adjustments].map((event, index) => rowOf(event, head + index + 1));
    await insertRows(transaction, rows);
    await setLedger(transaction, { id: ledgerId, epoch, lostPosition: null });
    await markIncomplete(transaction);
    return { ...done, events_added: rows.length, position: head + rows.length };
  });
}
