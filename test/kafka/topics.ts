import { Kafka } from '#kafka/kafka';
import { atEndOfFile } from '../support/cleanup.js';

export const SOON = { timeout: 40_000, interval: 100 };

/** Another service's connection to the broker. */
export function outsider({ brokers }) {
  const kafka = new Kafka({ brokers });
  atEndOfFile(() => kafka.close());
  return {
    kafka,
    /** All to one partition, unless `keyOf` spreads them. Text and bytes go as they are. */
    publish: (values, { topic = 'earmark.usage', keyOf = (_) => 'one', headers = {} } = {}) =>
      kafka.send(
        topic,
        values.map((value) => ({
          key: keyOf(value),
          headers,
          value: typeof value === 'string' || Buffer.isBuffer(value) ? value : JSON.stringify(value),
        })),
      ),
  };
}

export async function all(items) {
  const found = [];
  for await (const item of items) found.push(item);
  return found.flat();
}

/** The value of one series, as a scrape with the node's key finds it. */
export async function metric(node, series) {
  const line = (await node.get('/metrics')).body.split('\n').find((each) => each.startsWith(`${series} `));
  return line && Number(line.slice(series.length));
}
