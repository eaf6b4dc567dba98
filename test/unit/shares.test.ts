import { setImmediate as nextPass, setTimeout as sleep } from 'node:timers/promises';
import * as fc from 'fast-check';
import { IANAZone } from 'luxon';
import { expect, test, vi } from 'vitest';
import { timezone } from '#contracts/policy';
import { compileWindow } from '#domain/limits/window';
import { fairLevel, Lines, Shares } from '#domain/shares';
import { EventLoop } from '#ledger/scheduling/event-loop';
import { Headroom } from '#ledger/scheduling/headroom';

test('parties that take all they can get a half, a quarter, an eighth', () => {
  const shares = new Shares(800);
  const fill = (party) => {
    let taken = 0;
    for (; shares.hasRoom(party); taken++) shares.add(party, 1);
    return taken;
  };
  expect(['a', 'b', 'c'].map(fill)).toEqual([400, 200, 100]);
  shares.add('a', -400);
  expect(fill('c')).toBe(200);
});

test('those that hold the most give way first', () => {
  expect(fairLevel([1000, 5, 15, 60], 100)).toBe(40);
  expect(fairLevel([5, 15], 100)).toBe(Infinity);
});

test("lines lose nothing, keep each party's order, and serve every party before any gets far ahead", async () => {
  const property = fc.property(
    fc.array(fc.nat(40), { maxLength: 6 }),
    fc.integer({ min: 6, max: 30 }),
    (sizes, count) => {
      const lines = new Lines<number[]>();
      sizes.forEach((size, party) =>
        Array.from({ length: size }, (_, place) => lines.push(String(party), [party, place])),
      );
      const served = sizes.map(() => 0);
      for (let round = 1; lines.size > 0; round++) {
        const wanted = Math.min(count, lines.size);
        const taken = lines.take(count, () => true);
        expect(taken).toHaveLength(wanted);
        for (const [party, place] of taken) expect(place).toBe(served[party]++);
        sizes.forEach((size, party) => expect(served[party]).toBeGreaterThanOrEqual(Math.min(size, round - 1)));
      }
      expect(served).toEqual(sizes);
    },
  );
  await fc.assert(property, { seed: 1 });
});

test("a party's small request is handled at once, while another's many and large ones wait their turns", async () => {
  const loop = new EventLoop();
  expect(loop.admit('quiet', 200)).toBeUndefined();
  const loud = Array.from({ length: 1000 }, () => loop.admit('loud', 200));
  expect(loud.filter((turn) => turn === undefined).length).toBeLessThan(100);
  expect(loop.admit('quiet', 200)).toBeUndefined();

  const order = [];
  const turns = loud.filter(Boolean).map((turn) => turn.then(() => order.push('loud')));
  turns.push(loop.admit('quiet', 1 << 20).then(() => order.push('quiet')));
  await Promise.all(turns);
  expect(order.indexOf('quiet')).toBe(1);
});

test('long work lets the event loop turn', async () => {
  let done = 0;
  const seen = new Promise((resolve) => setImmediate(() => resolve(done)));
  const results = await new EventLoop().map('loud', Array(20).keys(), (item) => {
    for (const endMs = performance.now() + 1; performance.now() < endMs;);
    done++;
    return item;
  });
  expect(results).toEqual([...Array(20).keys()]);
  expect(await seen).toBeLessThanOrEqual(2);
});

test('headroom is kept while a connection arrives in every pass, and not for one that comes alone', async () => {
  const headroom = new Headroom();
  headroom.noteConnection();
  await sleep(120);
  for (let pass = 0; pass < 3; pass++) await nextPass();
  headroom.noteConnection();
  expect(headroom.kept).toBe(false);
  for (const untilMs = performance.now() + 120; performance.now() < untilMs; await nextPass())
    headroom.noteConnection();
  headroom.noteConnection();
  expect(headroom.kept).toBe(true);
});

test('with headroom kept, busy time is owed as rest, up to a bound', async () => {
  await nextPass();
  const headroom = new Headroom();
  for (const untilMs = performance.now() + 80; performance.now() < untilMs;);
  expect(headroom.restMs()).toBe(0);
  headroom.keep();
  expect(headroom.restMs()).toBe(60);
  await expect.poll(() => headroom.restMs()).toBe(0);
});

test('names that a caller makes up for time zones are not kept', () => {
  const kept = vi.spyOn(IANAZone, 'create');
  expect(['eUROPE/paris', 'No/Where'].map((name) => timezone.safeParse(name).success)).toEqual([true, false]);
  expect(compileWindow('day', 'eUROPE/paris')).toBe(compileWindow('day', 'Europe/Paris'));
  expect(kept).not.toHaveBeenCalled();
});
