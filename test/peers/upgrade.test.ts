import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { run } from '../archive/books.js';
import { cli } from '../support/cli.js';
import { acme, ADMIN_KEY } from '../support/node.js';
import { serveProcess } from '../support/process.js';
import { atOnce, budget } from '../support/scene.js';
import { freshDatabase, query, sharedRedisUrl, tempDir } from '../support/servers.js';

const RELEASE = '46bc387';
const FOLDER = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'earmark', `release-${RELEASE}`);
const isInHistory = spawnSync('git', ['cat-file', '-e', `${RELEASE}^{commit}`]).status === 0;

async function buildRelease() {
  const built = join(FOLDER, 'built');
  if (existsSync(built)) return;
  rmSync(FOLDER, { recursive: true, force: true });
  mkdirSync(FOLDER, { recursive: true });
  await run('git', ['archive', '--output', join(FOLDER, 'source.tar'), RELEASE]);
  await run('tar', ['-xf', 'source.tar'], { cwd: FOLDER });
  await run(process.execPath, ['scripts/build.js'], { cwd: FOLDER });
  writeFileSync(built, '');
}

// Without the release, test/released/overlap.test.ts still sends its statements to the new schema.
describe.skipIf(!isInHistory)('with nodes and clients of 0.1.0 under load', () => {
  beforeAll(buildRelease);

  test('the first new node stops the old ones, and nothing is lost or doubled', async () => {
    const databaseUrl = await freshDatabase();
    const stores = { EARMARK_DATABASE_URL: databaseUrl, EARMARK_REDIS_URL: sharedRedisUrl() };
    const old = await atOnce(2, () => serveProcess(stores, [], { program: join(FOLDER, 'dist/apps/cli/src/main.js') }));
    await old[0].setPolicy(acme([budget(1e9)]));

    const { Earmark } = await import(join(FOLDER, 'dist/libs/client/src/earmark.js'));
    const errors = [];
    const url = old.map((node) => node.url);
    const onError = (error) => errors.push(error);
    const client = new Earmark({ url, key: ADMIN_KEY, tenantId: 'acme', journal: await tempDir(), onError });
    const refusals = new Set();
    const admitted = [];
    let busy = true;
    const traffic = atOnce(32, async (caller) => {
      for (let number = 0; busy; number++) {
        // A reserve that is refused for an outage may have been written, so it is sent again.
        const request = { operation_id: `${caller}-${number}`, estimate: { cost: '2' } };
        for (let decision; !(decision = await client.reserve(request)).ok;) refusals.add(decision.reason_code);
        admitted.push(request.operation_id);
        await client.settle(request.operation_id, { usage: { cost: '1' } });
      }
    });
    const moreTraffic = () => expect.poll(() => admitted.length).toBeGreaterThan(admitted.length + 500);

    let current;
    try {
      await moreTraffic();
      const spanning = await client.reserve({ estimate: { cost: '2' } });
      current = await serveProcess(stores);
      // The clients know only the old nodes so far, and every write of theirs is turned away.
      const head = () => query(databaseUrl, 'select earmark.head()');
      const stoppedAt = await head();
      expect(await client.settle(spanning.operation_id, { usage: { cost: '1' } })).toEqual(
        expect.objectContaining({ status: 'journaled' }),
      );
      admitted.push(spanning.operation_id);
      await expect.poll(() => [...refusals]).toEqual(['ledger_unavailable']);
      for (const node of old) expect((await node.get('/readyz')).status).toBe(503);
      expect(await head()).toEqual(stoppedAt);
      await expect.poll(async () => (await current.get('/readyz')).body.status).toBe('ready');

      for (const node of old) expect(await node.stop(), node.log).toBe(0);
      await expect(old[0].start()).rejects.toThrow(/Upgrade Earmark/);
      await serveProcess(stores, [], { port: Number(new URL(url[0]).port) });
      await moreTraffic();
    } finally {
      busy = false;
    }
    await traffic;
    expect(await client.close(60_000)).toBe(true);

    expect([errors, [...refusals]]).toEqual([[], ['ledger_unavailable']]);
    const settled = await query(databaseUrl, "select operation_id from earmark.events where type = 'Settled'");
    expect(new Set(settled.map(({ operation_id }) => operation_id))).toEqual(new Set(admitted));
    expect(settled).toHaveLength(admitted.length);
    expect(await current.balance('cap')).toMatchObject({ used: String(admitted.length), held: '0' });
    await expect
      .poll(() => query(databaseUrl, 'select sum(cost)::int as cost from earmark.spend_by_day'))
      .toEqual([{ cost: admitted.length }]);
    expect(await cli(current, stores)('verify')).toMatchObject({ code: 0 });
  });
});
