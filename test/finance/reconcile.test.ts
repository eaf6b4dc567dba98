import * as fc from 'fast-check';
import { describe, expect, it, vi } from 'vitest';
import { formatMoney, parseMoney } from '#contracts/money';
import { Fault } from '#contracts/problem';
import { booksNode, findings, openAiCosts, openAiUsage, plain, price } from './books.js';

const APPLY = { apply: true };
const DAY = '2027-01-05';

/** On each of the days, acme spends twice what beta does: $3 times the day's factor in all. */
async function twoTenants(...factors) {
  const node = await booksNode(price('gpt-5'));
  for (const [index, factor] of factors.entries()) {
    await node.use(`2027-01-0${index + 5}`, 'acme', 'gpt-5', 500_000 * factor, 100_000 * factor);
    await node.use(`2027-01-0${index + 5}`, 'beta', 'gpt-5', 500_000 * factor, 0);
  }
  return node;
}

describe('a file with costs alone', () => {
  it('shows a price by one ratio over several days, and tells it from what else happened on one of them', async () => {
    const node = await twoTenants(1, 2, 3, 4);
    const file = plain(
      '2027-01-05,gpt-5,3',
      '2027-01-06,gpt-5,6.60',
      '2027-01-07,gpt-5,14.90',
      '2027-01-08,gpt-5,13.20',
    );
    expect(findings(await node.reconcile(file))).toEqual([
      '06 price_differs 0.6 acme=0.4 beta=0.2',
      '07 price_differs 0.9 acme=0.6 beta=0.3',
      '07 unexplained 5 unattributed=5',
      '08 price_differs 1.2 acme=0.8 beta=0.4',
    ]);
  });

  it('shares the price of one class by the use of that class', async () => {
    const node = await twoTenants(1);
    const file = (input, output) =>
      openAiCosts([
        [DAY, 'gpt-5, input', input],
        [DAY, 'gpt-5, output', output],
      ]);
    expect(findings(await node.reconcile(file(2, 1.5)))).toEqual(['05 price_differs 0.5 acme=0.5']);
    expect(findings(await node.reconcile(file(2.2, 1.1)))).toEqual(['05 price_differs 0.3 acme=0.2 beta=0.1']);
    expect(findings(await node.reconcile(file(2.2, 1.7)))).toEqual(['05 unexplained 0.9 unattributed=0.9']);
    expect(findings(await node.reconcile(file(4, 2)))).toEqual(['05 unexplained 3 unattributed=3']);
  });

  it('puts no unexplained charge on a tenant unless told that it is a price', async () => {
    const node = await twoTenants(1, 2);
    const file = plain('2027-01-05,gpt-5,3.30', '2027-01-06,gpt-5,6.30');
    expect(findings(await node.reconcile(file))).toEqual([
      '05 unexplained 0.3 unattributed=0.3',
      '06 unexplained 0.3 unattributed=0.3',
    ]);
    expect(findings(await node.reconcile(file, { as_price: true }))[0]).toBe('05 price_differs 0.3 acme=0.2 beta=0.1');
  });

  it('gives unpriced usage its cost, and clears the mark', async () => {
    const node = await booksNode();
    await node.use(DAY, 'acme', 'house-model', 3000, 0);
    await node.use(DAY, 'beta', 'house-model', 500, 0);
    await node.use(DAY, 'beta', 'house-model', 500, 0);
    const file = plain(`${DAY},house-model,8`);
    expect(findings(await node.reconcile(file, APPLY))).toEqual(['05 unpriced 8 acme=6 beta=2']);
    expect(await node.spend()).toMatchObject([{ cost: '8', unpriced: 0, unpriced_tokens: 0, input_tokens: 4000 }]);
    expect(findings(await node.reconcile(plain(`${DAY},house-model,12`), APPLY))).toEqual([
      '05 unpriced 4 acme=3 beta=1',
    ]);
    expect(await node.spend()).toMatchObject([{ cost: '12', unpriced: 0 }]);
  });

  it('credits an estimate that was too high, but does not blame a small one for a large charge', async () => {
    const node = await twoTenants(1);
    await node.interrupt(DAY, 'beta', 'gpt-5', 0, 100_000);
    expect(findings(await node.reconcile(plain(`${DAY},gpt-5,3.25`)))).toEqual(['05 estimated -0.75 beta=-0.75']);
    expect(findings(await node.reconcile(plain(`${DAY},gpt-5,54`)))).toEqual(['05 unexplained 50 unattributed=50']);
  });
});

describe('applying', () => {
  const FILE = plain('2027-01-05,gpt-5,3.30', '2027-01-06,gpt-5,6.60', '2027-01-08,gpt-5,1');
  const APPLIED = { acme: '6.6', beta: '3.3', unattributed: '1' };

  it('posts once, with author and reason, however many apply the file at once', async () => {
    const node = await twoTenants(1, 2, 3);
    const finance = await (await node.another()).withKey({ role: 'finance', name: 'books' });
    const send = () => node.ok(finance.post('/v1/reconciliations?apply=true&reason=January', FILE));
    const results = await Promise.all([send(), node.reconcile(FILE, { ...APPLY, reason: 'January' }), send()]);
    expect(results.map(({ status }) => status).toSorted((a, b) => a.localeCompare(b))).toEqual([
      'agrees',
      'agrees',
      'applied',
    ]);
    expect(await node.costs()).toEqual(APPLIED);
    const adjusted = (await node.events()).filter(({ type }) => type === 'Adjusted');
    expect(adjusted).toHaveLength(7);
    expect(adjusted[0].data).toMatchObject({ kind: 'reconcile', reason: 'January', author: expect.any(String) });
    expect((await node.balance('ever')).used).toBe('12');
    const { reconciliations } = await node.ok(finance.get('/v1/reconciliations'));
    expect(reconciliations).toMatchObject([
      { status: 'agrees' },
      { status: 'agrees' },
      { status: 'applied', difference: '-7.1' },
    ]);
  });

  it('moves budgets when asked to', async () => {
    const node = await twoTenants(1, 2, 3);
    await node.reconcile(FILE, { ...APPLY, moves_budgets: true });
    expect((await node.balance('ever')).used).toBe('6.6');
  });

  it('completes a run that was cut short, even if what is left is within rounding', async () => {
    const node = await twoTenants(1, 2, 3);
    await node.use(DAY, 'tiny', 'gpt-5', 1000, 0);
    const submit = node.ledger.submit.bind(node.ledger);
    const lost = { kind: 'fault', body: new Fault('ledger_unavailable', 'down'), replayed: false };
    const failing = vi
      .spyOn(node.ledger, 'submit')
      .mockImplementation(async (command: any) =>
        ['tiny', 'unattributed'].includes(command.tenantId) ? lost : submit(command),
      );
    expect((await node.send(FILE, APPLY)).status).toBe(503);
    failing.mockRestore();
    await node.reconcile(FILE, APPLY);
    expect(await node.spend()).toMatchObject([{ cost: '10.9' }]);
    expect(await node.reconcile(FILE, APPLY)).toMatchObject({ status: 'agrees', adjustments: 0 });
  });

  it('takes back unattributed spend once its usage is reported', async () => {
    const node = await twoTenants(1);
    const file = plain(`${DAY},gpt-5,5`);
    await node.reconcile(file, APPLY);
    await node.use(DAY, 'beta', 'gpt-5', 1_000_000, 0);
    await node.reconcile(file, APPLY);
    expect(await node.costs()).toEqual({ acme: '2', beta: '3', unattributed: '0' });
  });

  it.each([
    [0, 1],
    [1, 0],
  ])('comes to the same books with cost and usage files in either order', async (...order) => {
    const node = await twoTenants(1);
    const files = [plain(`${DAY},gpt-5,5`), openAiUsage([[DAY, 'gpt-5', 3, 2_000_000, 0, 100_000]])];
    for (const index of order) await node.reconcile(files[index], APPLY);
    for (const file of files) expect((await node.reconcile(file)).status).toBe('agrees');
    expect(await node.costs()).toEqual({ acme: '2', beta: '1', unattributed: '2' });
    expect(await node.spend()).toMatchObject([{ input_tokens: 2_000_000, requests: 2 }]);
  });

  it.each(['project=search', 'tenant_id=beta', 'outcome=won'])('keeps to what matches %s', async (match) => {
    const node = await booksNode(price('gpt-5'));
    await node.use(DAY, 'acme', 'gpt-5', 1_000_000, 0, {}, { project: 'chat' });
    await node.use(DAY, 'beta', 'gpt-5', 500_000, 0, {}, { project: 'search', outcome: 'won' });
    const file = plain(`${DAY},gpt-5,1.50`);
    expect(findings(await node.reconcile(file, { ...APPLY, match }))).toEqual(['05 unexplained 0.5 unattributed=0.5']);
    expect((await node.reconcile(file, { ...APPLY, match })).status).toBe('agrees');
    expect((await node.reconcile(plain(`${DAY},gpt-5,3.50`))).status).toBe('agrees');
    expect(await node.costs()).toEqual({ acme: '2', beta: '1', unattributed: '0.5' });
  });

  it('makes the books equal to any file, to the last digit', async () => {
    const node = await twoTenants(1, 2, 3);
    await node.use(DAY, 'odd', 'gpt-5', 7, 13);
    await node.interrupt('2027-01-06', 'beta', 'gpt-5', 1111, 77_777);
    await node.use('2027-01-07', 'acme', 'gpt-5', 0, 0, { cost: '0.37' });
    const day = fc.tuple(fc.nat(2_000_000), fc.nat(4_000_000), fc.nat(400_000));
    const property = fc.asyncProperty(
      fc.array(day, { minLength: 4, maxLength: 4 }),
      fc.boolean(),
      async (days, counted) => {
        const rows = days.map(([cost, ...tokens], index) => [
          `2027-01-0${index + 5}`,
          'gpt-5',
          formatMoney(BigInt(cost) * 10n ** 7n + 1n),
          ...tokens,
        ]);
        const file = [`date,model,amount,${counted ? 'input_tokens,output_tokens' : 'a,b'}`, ...rows].join('\n');
        const { difference, ledger_cost: before } = await node.reconcile(file, APPLY);
        const [{ cost }] = await node.spend();
        expect(parseMoney(cost)).toBe(parseMoney(before) + parseMoney(difference));
        const booked = await node.spend({ interval: 'day' });
        for (const [index, [, , billed, input]] of rows.entries()) {
          expect(booked[index].cost).toBe(billed);
          if (counted) expect(booked[index].input_tokens).toBe(input);
        }
        expect((await node.reconcile(file, APPLY)).adjustments).toBe(0);
      },
    );
    await fc.assert(property, { seed: 5, numRuns: 20 });
  });

  it('is for finance keys', async () => {
    const reader = await (await booksNode()).withKey({ role: 'reader' });
    for (const path of ['reconciliations', 'reconciliations/totals', 'adjustments', 'repricings'])
      expect((await reader.post(`/v1/${path}`, {})).status).toBe(403);
  });
});
