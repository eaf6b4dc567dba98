import { expect, onTestFinished, test, vi } from 'vitest';
import { Semaphore } from '#postgres/semaphore';

/** A semaphore of one permit, held until `release` is called. */
async function held() {
  const semaphore = new Semaphore(1, 'exports');
  let release;
  await new Promise<void>((started) => {
    void semaphore.run(() => new Promise((resolve) => ((release = resolve), started())));
  });
  return { semaphore, release };
}

test('1,000 jobs wait in order, and the next is refused', async () => {
  const { semaphore, release } = await held();
  const numbers = Array.from({ length: 1000 }, (_, number) => number);
  const ran: number[] = [];
  const waiting = numbers.map((number) => semaphore.run(async () => ran.push(number)));
  await expect(semaphore.run(async () => 0)).rejects.toMatchObject({ code: 'overloaded' });
  expect(ran).toEqual([]);
  release();
  await Promise.all(waiting);
  expect(ran).toEqual(numbers);
});

test('a job that waits 30 s is refused and never runs, and a job that fails frees its permit', async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const { semaphore, release } = await held();
  const job = vi.fn();
  const late = semaphore.run(job).catch((error) => error);
  await vi.advanceTimersByTimeAsync(30_000);
  expect(await late).toMatchObject({ code: 'overloaded' });
  release();
  await expect(semaphore.run(() => Promise.reject(new Error('broken')))).rejects.toThrow('broken');
  expect(await semaphore.run(async () => 'next')).toBe('next');
  expect(job).not.toHaveBeenCalled();
});

test('a party gets its share of the permits and of the line, and parties take turns', async () => {
  const semaphore = new Semaphore(2, 'jobs');
  let release;
  const held = new Promise((resolve) => (release = resolve));
  const started = [];
  const run = (party) => semaphore.run(() => (started.push(party), held), party).catch(({ code }) => code);
  const jobs = [...Array(1002).fill('loud'), 'second', 'third'].map(run);
  expect(await jobs[1001]).toBe('overloaded');
  expect(started).toEqual(['loud', 'second']);
  release();
  await Promise.all(jobs);
  expect(started.slice(2, 4)).toContain('third');
});
