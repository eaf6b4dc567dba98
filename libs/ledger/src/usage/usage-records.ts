import { type Receipt, unwrap } from '#contracts/cloud-event';
import { Fault, invalid, REASON_STATUS } from '#contracts/problem';
import type { Command } from '#domain/operation/command';
import { letterOf } from '#kafka/dead-letters';
import type { Turn } from '#kafka/group';
import type { Kafka, OutgoingRecord } from '#kafka/kafka';
import type { IncomingRecord } from '#kafka/record-batches';
import { DEAD_TOPIC } from '#kafka/settings';
import type { Ledger } from '../ledger.js';
import { commandOfEvent, report } from './usage-reports.js';

/** How long after it was written a charge or an ending waits for a reservation that is still on its way. */
const EARLY_MS = 3000;
/** The most records in the write path at once, over all partitions. More would only slow garbage collection. */
const RECORDS_AT_ONCE = 1000;
const TRIES_OF_A_FAILURE = 3;
const FIRST_PAUSE_MS = 50;
const LAST_PAUSE_MS = 1000;

function commandOf({ headers, value, unread }: IncomingRecord, tied: string | undefined): Command | Fault {
  if (unread) return new Fault('body_too_large', unread);
  const tenantOf = (named = tied): string => {
    if (named === undefined) throw invalid({ field: 'data.tenant_id', message: 'is required on this topic' });
    if (named !== (tied ?? named)) throw new Fault('forbidden', 'data.tenant_id: this topic is tied to another tenant');
    return named;
  };
  return commandOfEvent(() => unwrap(headers, value, 'ce_'), { tenantOf, traceparent: headers.traceparent });
}

/** A record that has neither a place in the ledger nor a dead letter yet. */
interface Open {
  readonly record: IncomingRecord;
  readonly command: Command | Fault;
  failures: number;
}

/** Books the records of the usage topics. */
export class UsageRecords {
  private commits = 0;
  private turns = 0;

  constructor(
    private readonly ledger: Ledger,
    private readonly kafka: Kafka,
  ) {
    ledger.signals.on('committed', () => this.commits++);
  }

  /** Resolves once each record is in the ledger or has its dead letter. An outage is retried until it ends. */
  async take({ records, wait }: Turn): Promise<void> {
    const arrivedMs = Date.now();
    this.turns++;
    try {
      for (let from = 0, to; from < records.length; from = to) {
        to = from + Math.ceil(RECORDS_AT_ONCE / this.turns);
        await this.book({ records: records.slice(from, to), wait }, arrivedMs);
      }
    } finally {
      this.turns--;
    }
  }

  private async book({ records, wait }: Turn, arrivedMs: number): Promise<void> {
    const commitsBefore = this.commits;
    const topic = records[0]?.topic ?? '';
    const tied = this.kafka.settings.tenantTopics?.get(topic);
    const mayYetSucceed = (entry: Open, { reason_code: code }: Receipt): boolean => {
      if (code === 'not_found') return Date.now() < Math.min(entry.record.timeMs, arrivedMs) + EARLY_MS;
      // An unexplained failure is the record's own only if other writes are getting through.
      if (code === 'internal_error') return this.commits === commitsBefore || ++entry.failures < TRIES_OF_A_FAILURE;
      return code !== undefined && REASON_STATUS[code] === 503;
    };
    let open = await this.ledger.loop.map(tied ?? topic, records, (record): Open => ({
      record,
      command: commandOf(record, tied),
      failures: 0,
    }));
    for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(pauseMs * 2, LAST_PAUSE_MS)) {
      const commands = open.map(({ command }) => command);
      const receipts = await report(this.ledger, commands);
      const letters: OutgoingRecord[] = [];
      open = open.filter((entry, index) => {
        const receipt = receipts[index] as Receipt;
        if (receipt.outcome !== 'refused') return false;
        if (mayYetSucceed(entry, receipt)) return true;
        letters.push(letterOf(entry.record, receipt, tied));
        return false;
      });
      await this.kafka.send(DEAD_TOPIC, letters);
      if (letters.length > 0) this.ledger.logger.warn({ count: letters.length }, `records went to ${DEAD_TOPIC}`);
      if (open.length === 0) return;
      await wait(pauseMs);
    }
  }
}
