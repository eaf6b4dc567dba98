import { once } from 'node:events';
import { createServer } from 'node:http';
import { waitForUpdate } from '@pydantic/genai-prices';
import { expect, test } from 'vitest';
import { restore } from '#ledger/recovery/restore';
import { replay } from '#ledger/verify/verify';
import { bytes, exported, openLedger } from '../archive/books.js';
import { atEndOfFile } from '../support/cleanup.js';
import { cli } from '../support/cli.js';
import { fakeClock, testNode } from '../support/node.js';
import { freshDatabase } from '../support/servers.js';

const entry = (id, prices, rest = {}) => ({ id, match: { equals: id }, prices, ...rest });
const openAi = (...models) => [{ id: 'openai', name: 'OpenAI', models }];

/** The whole published list, with one price changed and one model added. */
const newer: any = structuredClone(await waitForUpdate());
const { models } = newer.find(({ id }) => id === 'openai');
models.find(({ id }) => id === 'gpt-5').prices.input_mtok = 2;
models.push(
  entry('gpt-9', [
    { prices: { input_mtok: 7 } },
    { constraint: { start_date: '2027-03-01' }, prices: { input_mtok: 8 } },
  ]),
);

const server = createServer((request, response) => {
  if (request.url!.startsWith('/data.json')) response.end(JSON.stringify(newer));
  else response.writeHead(404).end();
}).listen(0, '127.0.0.1');
await once(server, 'listening');
atEndOfFile(async () => void server.close());
const origin = `http://127.0.0.1:${(server.address() as any).port}`;

async function costOf(node, model) {
  const { body } = await node.reserve({ input_tokens: 1_000_000 }, { dimensions: { model }, settle: true });
  return (await node.reservation(body.operation_id)).body.charged.cost;
}

test('a newer list reaches every node through the log, and changes no past charge', async () => {
  const clock = fakeClock('2027-01-15T12:00:00Z');
  const node = await testNode({ clock, role: 'api', policy: { tenants: { acme: {} } } });
  const other = await node.another();
  const earmark = cli(node);
  const url = `${origin}/data.json?token=secret`;
  expect(await costOf(other, 'gpt-5')).toBe('1.25');

  const { stdout } = await earmark('prices', 'update', url, '--dry-run');
  expect(stdout).toMatch(/changed +openai +gpt-5 +input_mtok +1\.25 +2\n/);
  expect(await node.events({ type: 'PricesUpdated' })).toEqual([]);

  expect((await earmark.json('prices', 'update', url)).changes).toMatchObject([
    { change: 'changed', model: 'gpt-5', from: '1.25', to: '2' },
    { change: 'added', model: 'gpt-9' },
  ]);
  expect([await costOf(other, 'gpt-5'), await costOf(other, 'gpt-9')]).toEqual(['2', '7']);
  const parts = await node.events({ type: 'PricesUpdated' });
  expect(Math.max(...parts.map((part) => JSON.stringify(part).length))).toBeLessThan(70_000);
  expect((await earmark.json('prices', 'show', 'gpt-5')).rates).toContainEqual({
    resource: 'input_tokens',
    rate: '2',
    per: 'million',
    source: `${origin}/data.json`,
    date: '2027-01-15',
  });

  // The same list again records nothing on the same day, and only its date on a later one.
  const send = () => node.post('/v1/prices', { source: 'again', providers: newer });
  await send();
  clock.set('2027-03-01T00:00:00Z');
  expect((await send()).body.changes).toEqual([]);
  expect((await node.events({ type: 'PricesUpdated' })).slice(parts.length)).toMatchObject([
    { data: { date: '2027-03-01', providers: [] } },
  ]);

  const spent = async (of) => (await of.get('/v1/spend')).body.rows[0].cost;
  expect(await replay(node.ledger)).toMatchObject({ clean: true, mended: [] });
  const databaseUrl = await freshDatabase();
  const ledger = await openLedger({ databaseUrl, clock });
  await restore(ledger, bytes(await exported(node)));
  await replay(ledger);
  const restored = await testNode({ clock, databaseUrl, role: 'api' });
  expect([await spent(node), await spent(restored)]).toEqual(['10.25', '10.25']);
  expect([await costOf(restored, 'gpt-5'), await costOf(restored, 'gpt-9')]).toEqual(['2', '8']);
});

const node = await testNode({ clock: fakeClock(), role: 'api' });
const earmark = cli(node);

test('a file of one model leaves the others as they were, and the policy still comes first', async () => {
  const list = openAi(
    entry('gpt-4o', { input_mtok: 1, output_mtok: 3, smells_kcount: 1 }),
    entry('o3', { input_mtok: 1 }),
  );
  await node.setPolicy({ prices: [{ model: 'o3', per_million: { input_tokens: 9 } }] });
  const updated = await earmark.json(
    'prices',
    'update',
    earmark.file('few.json', JSON.stringify(list)),
    '--date',
    '2027-01-02',
  );
  expect(updated.ignored).toEqual(['smells_kcount']);
  const shown = async (...args) => (await earmark('prices', 'show', ...args)).stdout;
  expect(await shown('gpt-4o')).toMatch(/input_tokens +1 +million +few\.json +2027-01-02/);
  expect(await shown('o3')).toMatch(/input_tokens +9 +million +policy +2027-01-15/);
  expect(await shown('claude-opus-4-8', '--speed', 'fast')).toMatch(
    /input_tokens +10 +million +genai-prices .* times 2 for fast +2026-/,
  );
  expect(await earmark('prices', 'show', 'no-such')).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/has no price/),
  });
});

test("a wide match takes no listed model's price, and a provider may go by another of its names", async () => {
  const providers = [
    ...openAi(entry('gpt-5-next', { input_mtok: 9 }, { match: { starts_with: 'gpt-5-' } })),
    { id: 'Bedrock', models: [entry('novel', { input_mtok: 1 })] },
  ];
  await node.post('/v1/prices', { source: 'test', providers });
  const entryOf = async (model, provider = 'openai') =>
    (await node.get('/v1/prices', { model, provider })).body.priced_as;
  expect([await entryOf('gpt-5-mini'), await entryOf('gpt-5-later')]).toEqual(['gpt-5-mini', 'gpt-5-next']);
  expect(await entryOf('novel', 'aws')).toBe('novel');
});

test.each([
  ['an error page', () => `${origin}/gone`, /answered 404/],
  ['a missing file', () => 'none.json', /none\.json.*ENOENT/],
  ['a cut file', () => earmark.file('cut.json', '[{"id":'), /not valid JSON/],
  ['another format', () => earmark.file('other.json', '{"gpt-5":{}}'), /list of providers/],
  [
    'a negative price',
    () => earmark.file('bad.json', JSON.stringify(openAi(entry('m', { input_mtok: -1 })))),
    /0\.models\.0\.prices/,
  ],
])('%s is refused with its cause, and nothing is recorded', async (_, source, cause) => {
  const before = await node.events({ type: 'PricesUpdated' });
  expect(await earmark('prices', 'update', source())).toMatchObject({ code: 2, stderr: expect.stringMatching(cause) });
  expect(await node.events({ type: 'PricesUpdated' })).toEqual(before);
});
