import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import pino from 'pino';
import { expect, onTestFinished, test, vi } from 'vitest';
import { readDeadLetters } from '#kafka/dead-letters';
import { acme, testNode } from '../support/node.js';
import { ownKafka, tempDir } from '../support/servers.js';
import { BUDGET, carried, spent } from '../usage/events.js';
import { all, metric, outsider, SOON } from './topics.js';

test("one tenant's waits, failures, bombs and floods leave the other topics going", async () => {
  const { brokers } = await ownKafka();
  const { kafka, publish } = outsider({ brokers });
  const tenantTopics = new Map(['waits', 'fails', 'bombs', 'floods'].map((topic) => [topic, 'mallory']));
  const node = await testNode({
    kafka: { brokers, tenantTopics },
    policy: acme(BUDGET),
    logger: pino({ level: 'silent' }),
  });
  onTestFinished(node.close);
  const kcat = (topic, settings, input, ...files) => {
    const options = ['message.max.bytes=100000000', ...settings].flatMap((setting) => ['-X', setting]);
    execFileSync('kcat', ['-b', brokers[0], '-P', '-t', topic, '-p', '0', ...options, ...files], { input });
  };
  const file = join(await tempDir(), 'record');
  const bomb = (codec, bytes) => {
    writeFileSync(file, Buffer.alloc(bytes, 'x'));
    kcat('bombs', [`compression.codec=${codec}`], undefined, file);
  };
  let cents = 0;
  const expectOthersBooked = async () => {
    await publish([spent(String(++cents), 0.01)]);
    await expect.poll(async () => (await node.balance('all')).used, SOON).toBe(String(cents / 100));
  };
  const checks = async () => (await node.get('/readyz')).body.checks;
  await expectOthersBooked();

  const submit = node.ledger.submit.bind(node.ledger);
  const never = new Promise<never>(() => undefined);
  const spy = vi.spyOn(node.ledger, 'submit').mockImplementation((command) => {
    if (command.operationId === 'fails') throw new TypeError('a bug');
    return command.operationId === 'waits' ? never : submit(command);
  });
  for (const topic of ['waits', 'fails'])
    await publish([carried('settle', topic, { tenant_id: 'mallory' })], { topic });
  await expect.poll(checks, SOON).toMatchObject({ consumer: 'cannot book the records of 1 partitions: see the log' });
  await expectOthersBooked();
  expect((await node.get('/readyz')).status).toBe(200);
  spy.mockRestore();

  const letters = async (topic) => (await all(readDeadLetters(kafka))).filter((letter) => letter.topic === topic);
  for (const codec of ['gzip', 'snappy', 'lz4', 'zstd']) bomb(codec, 17 << 20);
  bomb('gzip', 2 << 20);
  await expect.poll(() => letters('bombs'), SOON).toHaveLength(5);
  expect((await letters('bombs')).toSorted((a, b) => a.offset - b.offset)).toMatchObject([
    ...[0, 1, 2, 3].map((offset) => ({
      offset,
      reason_code: 'body_too_large',
      reason: expect.stringMatching(/16 MiB/),
    })),
    { offset: 4, reason: 'The record is larger than 1 MiB.' },
  ]);
  await expect.poll(() => letters('fails'), SOON).toMatchObject([{ reason_code: 'not_found' }]);
  await expect.poll(checks, SOON).toMatchObject({ consumer: 'ok' });

  const inOneBatch = [
    'batch.num.messages=1000000',
    'batch.size=100000000',
    'queue.buffering.max.messages=1000000',
    'linger.ms=500',
  ];
  const sent = vi.spyOn(node.ledger.logger, 'warn');
  kcat('floods', ['compression.codec=zstd', ...inOneBatch], 'x\n'.repeat(500_000));
  await expect.poll(() => sent.mock.calls.length, SOON).toBeGreaterThan(0);
  await expectOthersBooked();
  expect(sent.mock.calls.length).toBeLessThan(500_000 / 2000 / 2);
  await expect.poll(() => metric(node, 'earmark_usage_lag_records{topic="waits"}'), SOON).toBe(1);
});
