import { type Receipt, unwrap } from '#contracts/cloud-event';
import { Fault } from '#contracts/problem';
import { type DeadLetter, originalOf, addressOf, readDeadLetters } from '#kafka/dead-letters';
import { Kafka } from '#kafka/kafka';
import { kafkaSettings } from '#kafka/settings';
import type { CommonOptions } from './options.js';
import { exitWithFinding, print, table } from './output.js';
import { sendUsage } from './send-usage.js';
import { Service } from './service.js';

type Listed = DeadLetter & { record: string };

/** In the order of the original records, so that a charge is sent before the ending that followed it. */
async function withLetters(job: (letters: Listed[], kafka: Kafka) => Promise<void>): Promise<void> {
  const settings = kafkaSettings(process.env);
  if (!settings) throw new Error('Set EARMARK_KAFKA_BROKERS to the brokers that Earmark uses.');
  const kafka = new Kafka(settings);
  try {
    const letters: Listed[] = [];
    for await (const letter of readDeadLetters(kafka)) letters.push({ record: addressOf(letter), ...letter });
    letters.sort((a, b) => a.topic.localeCompare(b.topic) || a.partition - b.partition || a.offset - b.offset);
    await job(letters, kafka);
  } finally {
    await kafka.close();
  }
}

export function list(options: CommonOptions): Promise<void> {
  return withLetters((letters) =>
    print(options, { dead_letters: letters }, () =>
      letters.length === 0 ? 'There are no dead letters.' : table(letters, ['record', 'time', 'reason_code', 'reason']),
    ),
  );
}

/** Over HTTP, so that the answer is known at once and a record that fails again gets no second letter. */
async function resendOne(service: Service, kafka: Kafka, letter: DeadLetter): Promise<Receipt> {
  try {
    const { headers, value } = await originalOf(kafka, letter);
    const [receipt] = await sendUsage(service, [JSON.stringify(unwrap(headers, value, 'ce_'))], letter.tenant_id);
    return receipt as Receipt;
  } catch (error) {
    if (error instanceof Fault) return { outcome: 'refused', reason_code: error.code, detail: error.message };
    throw error;
  }
}

export function resend(named: readonly string[], options: CommonOptions): Promise<void> {
  const service = new Service(options);
  return withLetters(async (letters, kafka) => {
    const unknown = named.find((place) => !letters.some(({ record }) => record === place));
    if (unknown !== undefined) throw new Error(`There is no dead letter for ${unknown}.`);
    const results: (Receipt & { record: string })[] = [];
    for (const letter of letters.filter(({ record }) => named.length === 0 || named.includes(record)))
      results.push({ record: letter.record, ...(await resendOne(service, kafka, letter)) });
    if (results.some(({ outcome }) => outcome === 'refused')) exitWithFinding();
    await print(options, { results }, () => table(results, ['record', 'outcome', 'position', 'reason_code', 'detail']));
  });
}
