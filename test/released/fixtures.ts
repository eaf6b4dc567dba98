import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fakeClock, testNode } from '../support/node.js';
import { freshDatabase, ownKafka, ownRedis, query } from '../support/servers.js';
import { openLedger } from '../archive/books.js';
import { outsider } from '../kafka/topics.js';

export const RELEASES = readdirSync(import.meta.dirname).filter((name) => /^v\d+$/.test(name));

const jsonLines = (text) => text.trimEnd().split('\n').map(JSON.parse);

/** What one release stored (see make.mjs), and ways to put it in new stores. */
export function released(name) {
  const path = (file) => join(import.meta.dirname, name, file);
  const read = (file) => readFileSync(path(file), 'utf8');
  const expected = JSON.parse(read('expected.json'));
  const exportText = read('export.jsonl');
  const clock = () => fakeClock(expected.now);

  /** Every copy has the same ledger id, so each needs a Redis of its own. */
  const emptyStores = async (serverUrl?) => ({
    databaseUrl: await freshDatabase(serverUrl),
    redisUrl: (await ownRedis()).url,
  });

  return {
    expected,
    exportText,
    journal: path('journal'),
    records: jsonLines(read('kafka.jsonl')),
    emptyStores,
    async loadedStores(dump = 'database.sql', serverUrl?) {
      const stores = await emptyStores(serverUrl);
      await query(stores.databaseUrl, read(dump));
      return stores;
    },
    /** The stores of this ledger after it has lost all its events. */
    async lostStores() {
      const stores = await emptyStores();
      await openLedger(stores);
      await query(stores.databaseUrl, 'update earmark.ledger set id = $1', [jsonLines(exportText)[0].ledger_id]);
      return stores;
    },
    /** The clock stands where the release's stood. */
    open: (stores) => openLedger({ ...stores, clock: clock() }),
    serve: (stores, settings = {}) => testNode({ ...stores, clock: clock(), ...settings }),
  };
}

/** A new broker with these records on the topic of events. */
export async function brokerWith(records) {
  const { brokers } = await ownKafka();
  const { kafka } = outsider({ brokers });
  await kafka.send(
    'earmark.events',
    records.map(({ key, headers, value }) => ({ key, headers, value })),
  );
  return { brokers, kafka };
}
