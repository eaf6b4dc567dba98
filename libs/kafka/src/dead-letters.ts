import { z } from 'zod';
import type { Receipt } from '#contracts/cloud-event';
import { Fault } from '#contracts/problem';
import type { Kafka, OutgoingRecord } from './kafka.js';
import type { IncomingRecord } from './record-batches.js';
import { DEAD_TOPIC } from './settings.js';

const MAX_LETTER_BYTES = 900_000;

const deadLetter = z.object({
  topic: z.string(),
  partition: z.int(),
  offset: z.int(),
  time: z.string(),
  reason_code: z.string(),
  reason: z.string(),
  /** The tenant that the topic is tied to, if any. */
  tenant_id: z.string().optional(),
  /** These are left out of a letter whose record is too large, and are then read from the offset. */
  headers: z.record(z.string(), z.string()).optional(),
  value: z.string().optional(),
  value_base64: z.string().optional(),
});
export type DeadLetter = z.infer<typeof deadLetter>;

/** `TOPIC/PARTITION/OFFSET`. */
export const addressOf = ({ topic, partition, offset }: DeadLetter | IncomingRecord): string =>
  `${topic}/${partition}/${offset}`;

export function letterOf(record: IncomingRecord, receipt: Receipt, tenantId: string | undefined): OutgoingRecord {
  const { topic, partition, offset, headers, value = Buffer.alloc(0) } = record;
  const { reason_code = 'internal_error', detail: reason = '' } = receipt;
  const time = new Date().toISOString();
  const bare: DeadLetter = { topic, partition, offset, time, reason_code, reason, tenant_id: tenantId };
  const text = value.toString();
  const content = Buffer.from(text).equals(value) ? { value: text } : { value_base64: value.toString('base64') };
  const whole = JSON.stringify({ ...bare, headers, ...content });
  return {
    key: addressOf(record),
    value: !record.unread && Buffer.byteLength(whole) < MAX_LETTER_BYTES ? whole : JSON.stringify(bare),
    headers: { 'content-type': 'application/json' },
  };
}

/** A redelivered record can have two letters; only its first is given. Records that are no letters are passed over. */
export async function* readDeadLetters(kafka: Kafka): AsyncGenerator<DeadLetter> {
  const given = new Set<string>();
  for await (const records of kafka.readAll(DEAD_TOPIC)) {
    for (const { value } of records) {
      let letter;
      try {
        letter = deadLetter.parse(JSON.parse(String(value)));
      } catch {
        continue;
      }
      if (!given.has(addressOf(letter))) yield letter;
      given.add(addressOf(letter));
    }
  }
}

/** The record that the letter is about. */
export async function originalOf(kafka: Kafka, letter: DeadLetter): Promise<Pick<IncomingRecord, 'headers' | 'value'>> {
  const { topic, partition, offset, headers, value, value_base64: base64 = '' } = letter;
  if (headers) return { headers, value: value === undefined ? Buffer.from(base64, 'base64') : Buffer.from(value) };
  const span = (await kafka.spans(topic)).find((each) => each.partition === partition && each.from <= offset);
  for await (const [record] of span ? kafka.read(topic, { partition, from: offset, to: offset + 1 }) : [])
    if (record?.unread) throw new Fault('body_too_large', record.unread);
    else if (record) return record;
  throw new Fault('not_found', `Kafka no longer has ${addressOf(letter)}.`);
}
