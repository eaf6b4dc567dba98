import { beforeAll, describe, expect, it } from 'vitest';
import { saveReconciliation } from '#postgres/reconciliations';
import { fakeClock, testNode } from '../support/node.js';
import { openPage } from './browser.js';

const HTML = '<img src=x onerror="document.title=1"><b>u</b>';
const FORMULA = '=HYPERLINK("x")';
const NOW = '2027-01-15T12:00:00Z';

let node;

const open = (search = '', key = node.key, options = {}) =>
  openPage(`${node.url}/?${search}${key && `#key=${key}`}`, { now: NOW, ...options });

beforeAll(async () => {
  const clock = fakeClock('2027-01-14T23:00:00Z');
  const rules = [
    { id: 'monthly', kind: 'budget', limit: 100, window: 'month' },
    { id: 'per-user', kind: 'budget', limit: 70, window: 'month', per: ['user_id'] },
    { id: 'trial', kind: 'budget', limit: 1000, window: 'rolling 7d', mode: 'shadow' },
  ];
  node = await testNode({ clock, policy: { platform: {}, tenants: { acme: { rules }, other: {} } } });
  const by = (user_id, rest = {}) => ({
    subject: { user_id },
    dimensions: { feature: user_id, format: 'text' },
    ...rest,
  });
  await node.reserve(10, by(HTML, { operation_id: HTML }));
  await node.charge(HTML, { attempt_id: '1', outcome: 'failed' });
  await node.attempt(HTML, { attempt_id: '2' });
  await node.settle(HTML, { usage: { cost: 40 } });
  clock.set(NOW);
  await node.reserve(25, by(HTML));
  await node.reserve(7, by('holder'));
  for (const [n, user] of [FORMULA, ...'abcdefg'].entries()) {
    const operation_id = `small-${n}`;
    const tenant_id = n === 0 ? 'acme' : 'other';
    await node.reserve(1, by(user, { operation_id, tenant_id }));
    await node.settle(operation_id, { tenant_id, usage: { cost: n === 0 ? '22.000000000001' : n } });
  }
});

describe('the console', () => {
  it('signs in from a link, forgets the fragment, and shows the books', async () => {
    const { page, card, shows, troubles, csv } = await open();
    await shows(page.locator('.tiles'), 'Spend $100.00');
    expect(page.url()).not.toContain(node.key);
    for (const tile of ['Requests 9', 'Retries 40.0%', 'Estimated 10.0%', 'Refused 1'])
      await shows(page.locator('.tiles'), tile);
    await shows(card('Budgets'), 'Runs out Jan 19 $72.00 used, $7.00 held of $100.00 $21.00 left · resets in 16 days');
    await shows(card('Budgets'), 'trial Shadow $72.00 used, $7.00 held of $1,000.00 $921.00 left · rolling 7d');
    await shows(card('Refusals by rule'), 'per-user Budget exhausted Refused 1');

    await page.getByRole('combobox', { name: 'Stack by' }).selectOption('feature');
    await shows(card('Spend over time'), '(all others) $3.00');
    const slices = await csv('Spend over time');
    expect(slices).toHaveLength(8);
    expect(slices[0]).toEqual({ Period: '2027-01-14T00:00:00.000Z', Feature: HTML, Cost: '50', Unpriced: '0' });
    const painted = () =>
      page.locator('canvas').evaluate((canvas) => {
        const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
        return data.filter((red, at) => at % 4 === 0 && red === 0x1f && data[at + 1] === 0x6f).length;
      });
    await expect.poll(painted).toBeGreaterThan(1000);
    // It is also the name of a parameter.
    await page.getByRole('combobox', { name: 'Stack by' }).selectOption('format');
    await shows(card('Spend over time'), 'text $100.00');
    expect(troubles).toEqual([]);
  });

  it("keeps users' text as text, on every page and in files", async () => {
    const { page, card, shows, troubles, csv, view } = await open('top=user_id&stack=user_id');
    await shows(card('Top consumers'), HTML);
    await shows(card('Spend over time'), HTML);
    expect((await csv('Top consumers')).slice(0, 2)).toMatchObject([
      { User: HTML, Cost: '50' },
      { User: `'${FORMULA}`, Cost: '22.000000000001' },
    ]);
    const injected = page.locator('main img');
    await card('Top consumers').getByRole('link', { name: HTML }).click();
    await shows(card('Budgets'), `user ${HTML} per-user`);
    expect(await injected.count()).toBe(0);
    await view('Refusals');
    await shows(card('Refusals by scope'), HTML);
    expect(await injected.count()).toBe(0);
    await view('Operations');
    await page.getByLabel('Operation id').fill(HTML);
    await page.keyboard.press('Enter');
    await shows(card('Timeline'), `User ${HTML}`);
    expect(await page.locator('.timeline strong').allInnerTexts()).toEqual([
      'Reserved',
      'Attempt 1 charged',
      'Attempt 2 admitted',
      'Attempt 2 charged',
      'Settled',
    ]);
    expect(await injected.count()).toBe(0);
    expect(troubles).toEqual([]);
  });

  it('does not show usage with no known price as free', async () => {
    const own = await testNode({ clock: fakeClock(NOW), policy: { platform: {}, tenants: { acme: {} } } });
    const used = (model, usage) => ({
      specversion: '1.0',
      type: 'used',
      source: 'test',
      id: model,
      data: { tenant_id: 'acme', dimensions: { model }, usage },
    });
    await own.post('/v1/usage', [used('my-llama', { input_tokens: 900 }), used('gpt-5', { cost: 2 })]);
    const { card, shows, csv } = await openPage(`${own.url}/#key=${own.key}`, { now: '2027-01-15T13:00:00Z' });
    await shows(card('Spend over time'), 'gpt-5 $2.00 my-llama Unpriced');
    await shows(card('Top consumers'), '$2.00 + unpriced');
    expect((await csv('Spend over time')).at(-1)).toMatchObject({ Model: 'my-llama', Cost: '0', Unpriced: '1' });
  });

  it('keeps filters, period and time zone in the address, and works by keyboard', async () => {
    const { page, shows, card } = await open('range=custom&from=2027-01-15&to=2027-01-15');
    const tiles = page.locator('.tiles');
    await shows(tiles, 'Spend $50.00');
    // The day before is compared only up to the same hour.
    await page.clock.setFixedTime('2027-01-15T23:30:00Z');
    await page.getByRole('button', { name: '+ Filter' }).press('Enter');
    await page.locator('input[name=value]:focus').waitFor();
    await page.keyboard.type('acme\n');
    await shows(tiles, 'Spend $22.00 Down 56.0%');
    await page.goto(`${page.url()}&tz=Asia/Kathmandu`);
    await shows(tiles, 'Spend $72.00');
    await page.getByRole('link', { name: 'Remove the filter' }).press('Enter');
    await shows(tiles, 'Spend $100.00');
    await page.goBack();
    await shows(tiles, 'Spend $72.00');
    await page.getByLabel('Period').selectOption('last-month');
    await shows(card('Spend over time'), 'No spend in this period');
  });

  it('shows each key what it may see, and signs out when the key is revoked', async () => {
    const { body: reader } = await node.post('/v1/keys', { role: 'reader', tenant_id: 'other', pin: { user_id: 'g' } });
    const { page, shows, view, card } = await open('', '');
    const signIn = async (key) => {
      await page.getByLabel('Key').fill(key);
      await page.keyboard.press('Enter');
    };
    await signIn('wrong');
    await shows(page.getByRole('alert'), 'The key is not known.');
    await signIn(reader.key);
    await shows(page.locator('.tiles'), 'Spend $7.00');
    expect(await page.locator('body').innerText()).not.toMatch(/acme|Reconciliation/);
    // One request is held back until another key has signed in.
    let late;
    const reload = () => page.evaluate(() => dispatchEvent(new Event('reload')));
    await page.route('**/v1/spend?*', (route) => void (late = route), { times: 1 });
    await reload();
    await expect.poll(() => late).toBeDefined();
    await node.call('DELETE', `/v1/keys/${reader.key_id}`);
    await reload();
    await shows(page.locator('.sign-in'), 'The key is revoked.');

    await signIn((await node.withKey({ role: 'service', tenant_id: 'acme' })).key);
    await shows(card('Budgets and quotas'), '$72.00 used');
    await late.continue();
    expect((await late.request().response()).status()).toBe(401);
    await view('Operations');
    await page.getByLabel('Operation id').fill('small-0');
    await page.keyboard.press('Enter');
    await shows(card('Timeline'), 'Settled');
    await page.getByRole('button', { name: 'Sign out' }).click();
    expect(await page.evaluate(() => sessionStorage.length + localStorage.length)).toBe(0);
  });

  it('shows reconciliations and health, says when figures are stale, and fits a narrow window', async () => {
    await saveReconciliation(node.ledger.database, {
      reconciliation_id: 'r1',
      time: NOW,
      author: 'finance',
      files: [{ name: 'january.csv', format: 'table', rows: 1, skipped_rows: 0 }],
      providers: ['openai'],
      first_day: '2027-01-01',
      last_day: '2027-01-14',
      match: {},
      status: 'differs',
      provider_cost: '48.5',
      ledger_cost: '50',
      difference: '-1.5',
      causes: [{ cause: 'price_differs', count: 1, amount: '-1.5' }],
      adjustments: 0,
      position: 1,
    });
    const narrow = { viewport: { width: 375, height: 700 }, colorScheme: 'dark' };
    const { page, shows, card, view, csv } = await open('view=reconciliation', node.key, narrow);
    await shows(page.locator('main'), 'Differs');
    expect(await csv("Providers' bills against the ledger")).toMatchObject([{ Billed: '48.5', Difference: '-1.5' }]);
    for (const name of ['Overview', 'Budgets', 'Refusals', 'Operations', 'Reconciliation', 'Health']) {
      await view(name);
      await shows(page.locator('h1'), name);
      await page.locator('.skeleton').first().waitFor({ state: 'detached' });
      expect(await page.evaluate(() => document.documentElement.scrollWidth), name).toBe(375);
    }
    await shows(card('Stores and checks'), 'Postgres OK');
    await shows(card('Readers of the log'), 'spend Current');

    await page.context().setOffline(true);
    await page.evaluate(() => dispatchEvent(new Event('reload')));
    await shows(card('Stores and checks'), 'These figures are out of date. Earmark is not answering.');
    await page.context().setOffline(false);
    await page.getByRole('button', { name: 'Try again' }).first().click();
    await expect.poll(() => page.getByRole('alert').count()).toBe(0);
  });

  it('says so when no worker is running', async () => {
    const stopped = await testNode();
    await expect.poll(async () => (await stopped.get('/v1/readers')).body.readers).toHaveLength(2);
    await stopped.close();
    const { url, key } = await stopped.another({ role: 'api' });
    const { page, shows, card } = await openPage(`${url}/?view=health#key=${key}`, { now: NOW });
    await shows(card('Stores and checks'), 'Worker Failing is not running');
    await shows(card('Readers of the log'), 'expiry Stopped');
    await shows(page.locator('body'), 'Degraded');
  });

  it('is served under a strict policy, from its own folder only', async () => {
    const { headers } = await fetch(node.url);
    expect(headers.get('content-security-policy')).toMatch(/default-src 'none'.*frame-ancestors 'none'/);
    expect(headers.get('content-security-policy')).not.toMatch(/unsafe|\*|http/);
    expect((await node.call('GET', '/', undefined, { 'if-none-match': headers.get('etag') })).status).toBe(304);
    expect((await node.get('/console/licences.txt')).body).toMatch(/preact[^]*chart\.js|chart\.js[^]*preact/);
    expect((await node.get('/console/..%2Fcli%2Fsrc%2Fmain.js')).status).toBe(404);
  });
});
