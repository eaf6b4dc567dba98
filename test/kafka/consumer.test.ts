import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, test, vi } from 'vitest';
import { Fault } from '#contracts/problem';
import { readDeadLetters } from '#kafka/dead-letters';
import { UsageRecords } from '#ledger/usage/usage-records';
import { cli } from '../support/cli.js';
import { acme, testNode } from '../support/node.js';
import { ownKafka, ownPostgres } from '../support/servers.js';
import { BUDGET, carried, spent } from '../usage/events.js';
import { all, outsider, SOON } from './topics.js';

/** Nodes start one at a time, since migrating many databases at once starves a small machine. */
let starting: Promise<any> = Promise.resolve();

async function consuming(expect, { tenantTopics, ...settings }: Record<string, any> = {}) {
  const { brokers } = await ownKafka();
  const start = () => testNode({ kafka: { brokers, tenantTopics }, policy: acme(BUDGET), ...settings });
  const node = await (starting = starting.then(start, start));
  const broker = outsider({ brokers });
  return {
    node,
    brokers,
    ...broker,
    letters: () => all(readDeadLetters(broker.kafka)),
    used: (amount, via = node) => expect.poll(async () => (await via.balance('all')).used, SOON).toBe(amount),
  };
}

// Most of their time goes in waiting to join a group.
describe.concurrent('the consumer of usage', { timeout: 90_000 }, () => {
  test('a bad record gets a dead letter, costs its neighbours nothing, and can be sent again', async ({ expect }) => {
    const { node, brokers, publish, letters, used } = await consuming(expect);
    await publish([spent('1', 1), '{"oops', spent('2', 2), spent('1', 1)]);
    await used('3');
    await expect
      .poll(letters, SOON)
      .toMatchObject([{ topic: 'earmark.usage', offset: 1, reason: expect.stringMatching(/JSON/), value: '{"oops' }]);

    const headers = {
      ce_specversion: '1.0',
      ce_id: '100%',
      ce_source: 's',
      ce_type: 'earmark.settle',
      ce_subject: 'a',
    };
    await publish([{ tenant_id: 'acme', usage: { cost: 4 } }], { headers });
    await publish([Buffer.alloc(800_000, 0xff)]);
    await expect.poll(letters, SOON).toHaveLength(3);
    await node.reserve(1, { operation_id: 'a' });

    const earmark = cli(node, { EARMARK_KAFKA_BROKERS: brokers.join() });
    expect((await earmark('dead-letters')).stdout).toMatch(/earmark\.usage\/\d\/4 .* not_found/);
    const { code, stdout } = await earmark('dead-letters', 'resend', '--json');
    const results = JSON.parse(stdout).results.toSorted((a, b) => a.record.localeCompare(b.record));
    expect(results).toMatchObject([
      { outcome: 'refused', detail: expect.stringMatching(/JSON/) },
      { outcome: 'recorded' },
      { outcome: 'refused', detail: expect.stringMatching(/UTF-8/) },
    ]);
    expect(code).toBe(1);
    expect((await earmark.json('dead-letters', 'resend', results[1].record)).results).toMatchObject([
      { outcome: 'repeat' },
    ]);
    await used('7');
  });

  test('a fetch of thousands of records is booked whole', async ({ expect }) => {
    const { publish, letters, used } = await consuming(expect);
    await publish([...Array.from({ length: 2500 }, (_, index) => spent(String(index), 0.01)), '{"oops']);
    await used('25');
    await expect.poll(letters, SOON).toMatchObject([{ offset: 2500 }]);
  });

  test('a Postgres outage makes no dead letter, commits no offset and loses nothing', async ({ expect }) => {
    const postgres = await ownPostgres();
    const { node, publish, letters, used } = await consuming(expect, { databaseUrl: postgres.url });
    await publish([spent('1', 1)]);
    await used('1');
    const failed = vi.fn();
    node.ledger.signals.on('answered', (_, { kind }) => kind === 'fault' && failed());
    await postgres.kill();
    await publish([spent('2', 2), spent('3', 3)]);
    await expect.poll(() => failed.mock.calls.length, SOON).toBeGreaterThan(8);
    await node.close();
    await postgres.restart();
    await used('6', await node.another());
    expect(await letters()).toEqual([]);
  });

  test('when a consumer stalls and another takes over, its records count once', async ({ expect }) => {
    const { node, publish, letters, used } = await consuming(expect);
    const stalled = [];
    vi.spyOn(node.ledger, 'submit').mockImplementation(
      (command) =>
        new Promise((resolve) => stalled.push((via) => via.ledger.submit(command).then((it) => (resolve(it), it)))),
    );
    await publish([spent('1', 1), spent('2', 2)]);
    await expect.poll(() => stalled.length, SOON).toBe(2);
    const other = await node.another();
    // Which of them the group gives the partition to is chance, so the stalled one leaves.
    await node.close();
    await used('3', other);
    expect(await Promise.all(stalled.map((wake) => wake(other)))).toMatchObject([
      { replayed: true },
      { replayed: true },
    ]);
    await used('3', other);
    expect(await letters()).toEqual([]);
  });

  test('an unexplained failure gets a dead letter only while other records are getting through', async ({ expect }) => {
    const { node, publish, letters, used } = await consuming(expect);
    const submit = node.ledger.submit.bind(node.ledger);
    const failure = { kind: 'fault', body: new Fault('internal_error', 'It failed.'), replayed: false };
    const spy = vi.spyOn(node.ledger, 'submit').mockResolvedValue(failure);
    await publish([spent('poison', 1), spent('2', 2)]);
    await expect.poll(() => spy.mock.calls.length, SOON).toBeGreaterThan(8);
    expect(await letters()).toEqual([]);
    spy.mockImplementation(async (command) => (command.body.id === 'poison' ? failure : submit(command)));
    await used('2');
    await expect.poll(letters, SOON).toMatchObject([{ offset: 0, reason_code: 'internal_error' }]);
  });

  test('an ending that comes just before its reservation waits for it', async ({ expect }) => {
    const { node, kafka, letters } = await consuming(expect);
    node.ledger.signals.once('answered', () => void node.reserve(5, { operation_id: 'a' }));
    // Handed over directly: the wait counts from a record's writing, and a slow delivery would use it up.
    const place = { topic: 'earmark.usage', partition: 0, timeMs: Date.now(), headers: {} };
    const records = [carried('charge', 'a', { attempt_id: '1', usage: { cost: 2 } }), carried('settle', 'a')].map(
      (event, offset) => ({ ...place, offset, value: Buffer.from(JSON.stringify(event)) }),
    );
    await new UsageRecords(node.ledger, kafka).take({ records, wait: sleep });
    expect((await node.reservation('a')).body).toMatchObject({ status: 'settled', charged: { cost: '2' } });
    expect(await letters()).toEqual([]);
  });

  test("a tenant's topic books to that tenant alone, whatever the compression", async ({ expect }) => {
    const { brokers, publish, letters, used } = await consuming(expect, {
      tenantTopics: new Map([['theirs', 'acme']]),
    });
    const data = { usage: { cost: 1 } };
    await publish([spent('1', 0, { data: { ...data, tenant_id: 'other' } })], { topic: 'theirs' });
    await publish([spent('2', 0, { data })]);
    for (const codec of ['gzip', 'snappy', 'lz4', 'zstd']) {
      const input = JSON.stringify(spent(codec, 0, { data, padding: 'x'.repeat(200_000) }));
      execFileSync('kcat', ['-b', brokers[0], '-P', '-t', 'theirs', '-X', `compression.codec=${codec}`], { input });
    }
    await used('4');
    const codes = async () => (await letters()).map(({ reason_code }) => String(reason_code)).toSorted();
    await expect.poll(codes, SOON).toEqual(['forbidden', 'invalid_request']);
  });

  const data = process.env.EARMARK_TEST_DATA;
  test.skipIf(!data)('the Azure trace, sent by Kafka and again by HTTP, counts once', async ({ expect }) => {
    const prices = [{ model: 'traced', per_million: { input_tokens: 2.5, output_tokens: 10 } }];
    const { node, publish, used } = await consuming(expect, { policy: acme(BUDGET, { prices }) });
    const rows = readFileSync(`${data}/azure-llm-trace-code.csv`, 'utf8').trim().split(/\r?\n/).slice(1);
    const events = rows.map((row, index) => {
      const [time, input, output] = row.split(',');
      const usage = { input_tokens: Number(input), output_tokens: Number(output) };
      const report = { tenant_id: 'acme', dimensions: { model: 'traced' }, usage };
      return spent(`${index}`, 0, { time: `${time.replace(' ', 'T')}Z`, data: report });
    });
    await publish(events, { keyOf: ({ id }) => id });
    await used('47.608895');
    const { body } = await node.post('/v1/usage', events);
    expect(body).toMatchObject({ recorded: 0, repeats: 8819 });
    const { rows: spend } = (await node.get('/v1/spend', { from: '2023-01-01T00:00:00Z', min_position: body.position }))
      .body;
    expect(spend).toMatchObject([{ cost: '47.608895', requests: 8819 }]);
  });
});
