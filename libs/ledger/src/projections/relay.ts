import { addAbortListener } from 'node:events';
import { sendEvents } from '#kafka/event-records';
import { readRows } from '#postgres/event-rows';
import type { KafkaMonitor } from '../recovery/kafka-monitor.js';
import type { Ledger } from '../ledger.js';
import type { LogReader, Range } from './log-reader.js';

export const RELAY = 'relay';

/** A broker that hangs must not hold up a shutdown. */
function unlessStopped(work: Promise<number>, stopping: AbortSignal): Promise<number> {
  return new Promise((resolve, reject) => {
    const listener = addAbortListener(stopping, () => reject(stopping.reason as Error));
    void work.then(resolve, reject).finally(() => listener[Symbol.dispose]());
  });
}

/** Sends every event to Kafka, at least once. A range goes out whole before the next, so first copies are in order. */
export function relay({ database, log }: Ledger, monitor: KafkaMonitor): LogReader {
  const send = async (range: Range): Promise<number> => {
    await monitor.requireChecked();
    const { id: ledgerId, epoch } = log;
    const { events: rows, position } = await readRows(database, range.after, range.to);
    // This throws for an untrusted ledger, whose new records would hide the topic's high-water mark.
    const { head } = await log.append({ events: [], controlSeen: log.control.position, controlOwners: [] });
    if (ledgerId !== log.id || epoch !== log.epoch) return send(range);
    await sendEvents(monitor.kafka, rows, { ledgerId, epoch, head });
    return position;
  };
  return { name: RELAY, maxStep: 2000, gatherMs: 100, step: (range, stopping) => unlessStopped(send(range), stopping) };
}
