import { readFileSync } from 'node:fs';
import { beforeAll, describe, expect, it } from 'vitest';
import { booksNode, findings, openAiCosts, openAiUsage, plain, price, seconds } from './books.js';

const DAY = '2027-01-05';
let node;

beforeAll(async () => {
  node = await booksNode(
    price('gpt-5', 2, 10, { cache_read_tokens: 0.2 }),
    price('claude-sonnet-4-5', 3, 15, { cache_read_tokens: 0.3, cache_write_tokens: 3.75 }),
  );
  await node.use(DAY, 'acme', 'gpt-5', 1_500_000, 100_000, { cache_read_tokens: 500_000 });
  await node.use(DAY, 'acme', 'claude-sonnet-4-5', 21_234, 1234, { cache_write_tokens: 10_000, web_searches: 2 });
  await node.use(DAY, 'acme', 'gpt-5', 1_000_000, 0, {}, { provider: 'azure' });
  await node.use('2027-01-04', 'acme', 'gpt-5', 1_000_000, 0);
  await node.use('2027-01-07', 'acme', 'gpt-5', 1_000_000, 0);
});

const openAiPage = (...results) => ({ data: [{ start_time: seconds(DAY), end_time: seconds(DAY) + 86_400, results }] });
const anthropicPage = (...results) => ({
  data: [{ starting_at: `${DAY}T00:00:00Z`, ending_at: '2027-01-06T00:00:00Z', results }],
});
const COUNTED = 'date,model,amount,input_tokens,output_tokens,cache_read_tokens';
const FOCUS =
  'BilledCost,BillingCurrency,ChargePeriodStart,ChargeCategory,ServiceProviderName,ServiceCategory,ServiceName,ChargeDescription';

/** Each is given the provider's figure for output, which is right at 1. */
const FILES = {
  'openai-cost CSV': (n) =>
    openAiCosts([
      [DAY, 'gpt-5-2025-08-07, input', '2.000000000000000000000000000000'],
      [DAY, 'gpt-5-2025-08-07, cached input', '0.1'],
      [DAY, 'gpt-5-2025-08-07, output', n],
      [DAY, 'gpt-5-mini, output', '0E-6176'],
      ['2027-01-06'],
    ]),
  'openai-cost CSV without line items': (n) => openAiCosts([[DAY, '', 2.1 + n]]),
  'openai-usage CSV': (n) => openAiUsage([[DAY, 'gpt-5-2025-08-07', 1, 1_500_000, 500_000, 100_000 * n]]),
  'openai-cost JSON': (n) =>
    openAiPage(
      { amount: { value: 2.1, currency: 'usd' }, line_item: 'gpt-5, input' },
      { amount: { value: String(n), currency: 'usd' }, line_item: 'gpt-5, output' },
    ),
  'openai-usage JSON': (n) => [
    openAiPage({ model: 'gpt-5', input_tokens: 1_500_000, input_cached_tokens: 500_000, output_tokens: 100_000 * n }),
  ],
  'anthropic-cost CSV': (n) =>
    `usage_date_utc,model,workspace,api_key,token_type,cost_usd,cost_type
${DAY},Claude Sonnet 4.5,Default,k,input_no_cache,0.03,token
${DAY},Claude Sonnet 4.5,Default,k,input_cache_write_5m,0.04,token
${DAY},Claude Sonnet 4.5,Default,k,output,${n - 1}.02,token
${DAY},--,Default,k,--,0.02,web_search`,
  'anthropic-usage CSV': (n) =>
    `usage_date_utc,model_version,usage_input_tokens_no_cache,usage_input_tokens_cache_write_5m,usage_input_tokens_cache_write_1h,usage_input_tokens_cache_read,usage_output_tokens,web_search_count
${DAY},claude-sonnet-4-5-20250929,11234,10000,0,0,${1234 * n},2`,
  'anthropic-cost JSON': (n) =>
    anthropicPage(
      { amount: '3.3702', currency: 'USD', model: 'claude-sonnet-4-5-20250929', token_type: 'uncached_input_tokens' },
      { amount: '3.75', model: 'claude-sonnet-4-5-20250929', token_type: 'cache_creation.ephemeral_5m_input_tokens' },
      { amount: `${n}.851`, model: 'claude-sonnet-4-5-20250929', token_type: 'output_tokens' },
      { amount: '2', model: null, token_type: null },
    ),
  'anthropic-usage JSON': (n) =>
    anthropicPage(
      {
        model: 'claude-sonnet-4-5',
        uncached_input_tokens: 11_234,
        cache_creation: { ephemeral_5m_input_tokens: 10_000 },
      },
      { model: 'claude-sonnet-4-5', output_tokens: 1234 * n },
    ),
  focus: (n) => `${FOCUS}
${1 + n},USD,${DAY}T00:00:00Z,Usage,Microsoft,AI and Machine Learning,Azure OpenAI,GPT 5 Inp Glbl 1M Tokens
7,USD,${DAY}T00:00:00Z,Tax,Microsoft,AI and Machine Learning,Azure OpenAI,GPT 5 tax
9,USD,${DAY}T00:00:00Z,Usage,Microsoft,AI and Machine Learning,Azure Machine Learning,Managed Disks
5,USD,${DAY}T00:00:00Z,Usage,AWS,Compute,EC2,Instances`,
  'focus from the maker of the models': (n) => `BilledCost,ChargePeriodStart,ChargeCategory,ProviderName
${2.1 + n},${DAY}T00:00:00Z,Usage,OpenAI
7,${DAY}T00:00:00Z,Tax,OpenAI`,
  table: (n) => `January\n\nDate;Model;Amount (USD);Provider\n05.01.2027;GPT-5;${2 + n},10;OpenAI\nTotal;;${2 + n},10`,
};

describe.each(Object.keys(FILES))('%s', (name) => {
  it('agrees with the books of its own provider and days', async () => {
    const result = await node.reconcile(FILES[name](1));
    expect(result).toMatchObject({ status: 'agrees', differences: [], files: [{ format: name.split(' ')[0] }] });
    expect(Number(result.ledger_cost)).toBeGreaterThan(0);
  });

  it('shows one difference', async () => {
    expect(await node.reconcile(FILES[name](2))).toMatchObject({ status: 'differs', differences: [{ day: DAY }] });
  });
});

it("allows for the file's rounding and no more", async () => {
  await node.use('2027-01-20', 'acme', 'gpt-5', 1_002_000, 0);
  const statusAt = async (...amounts) =>
    (await node.reconcile(plain(...amounts.map((one) => `2027-01-20,gpt-5,${one}`)))).status;
  expect(await statusAt('2')).toBe('agrees');
  expect(await statusAt('2.01')).toBe('differs');
  expect(await statusAt('1.01', '1.00')).toBe('agrees');
  expect(await statusAt('2.0000')).toBe('differs');
});

it("does not take OpenAI's completions export for a denial of embeddings", async () => {
  await node.use('2027-01-21', 'acme', 'gpt-5', 1000, 10);
  await node.use('2027-01-21', 'acme', 'text-embedding-3-small', 1_000_000, 0);
  expect(findings(await node.reconcile(openAiUsage([['2027-01-21', 'gpt-5', 1, 1000, 0, 10]])))).toEqual([]);
});

it.each([
  [
    openAiCosts([[DAY, 'gpt-5, input', 1]]).replace('usd', 'eur'),
    /line 2: amount_currency: "eur" is in EUR, and the books are in USD/,
  ],
  [JSON.stringify(openAiPage({ amount: { value: 1, currency: 'gbp' } })), /is in "GBP"/],
  [FILES.focus(1).replace('USD', 'JPY'), /"JPY"/],
  ['date,model,cost_eur\n2027-01-05,gpt-5,1', /cost_eur: is in EUR/],
  ...['Currency Code', 'billing_currency', 'CCY', 'Währung', 'Unit', ''].map((name): [string, RegExp] => [
    `Date;Model;Amount;${name}\n${DAY};gpt-5;10,00;EUR`,
    /line 2: .*"EUR" is in EUR/,
  ]),
  ...['Amount (RMB)', 'Cost in euros', 'EUR amount', 'Cost (CA$)', 'Amount (cents)'].map((name): [string, RegExp] => [
    `date,model,${name}\n${DAY},gpt-5,1`,
    /line 1: .* and the books are in USD/,
  ]),
  [`All amounts in EUR\n${plain(`${DAY},gpt-5,1`)}`, /line 1: the title: is in EUR/],
  [`start_time,amount_value,currency\n${seconds(DAY)},1,eur`, /"eur" is in EUR/],
  ['start_time,end_time,amount_value\n1799107200,1799712000,5', /by UTC day or by hour/],
  [plain('2027-01-05,gpt-5,'), /line 2: amount: is empty/],
  [plain('2027-01-05,,5'), /provider: is required/],
  [plain('1925-06-01,gpt-5,1'), /line 2: date: "1925-06-01" is before 1970/],
  [`${COUNTED}\n${DAY},gpt-5,1,10,1,5000`, /line 2: input_tokens: "10" must count all input/],
  [`${COUNTED}\n${DAY},gpt-5,1,10,-1,0`, /line 2: output_tokens: "-1" is negative/],
  [openAiUsage([[DAY, 'gpt-5', 1, 10, 5000, 1]]), /must count all input/],
  [JSON.stringify(openAiPage({ input_tokens: 10, input_cached_tokens: 5000 })), /must count all input/],
  [plain(`${DAY},gpt-5,5`), /provider: is required, .* the books have at azure and openai/],
  [plain(), /no rows/],
  ['{"data": [', /not valid JSON/],
  ['{"error": "no"}', /data: is required/],
  ['who,what\n1,2', /No header row was found/],
])('refuses %j by naming the cause', async (file, message) => {
  expect(await node.send(file)).toMatchObject({ status: 400, body: { detail: expect.stringMatching(message) } });
});

it.each([
  ['2027-01-22', 'ft:gpt-4o-mini-2024-07-18:acme::abc123', 'ft-gpt-4o-mini-2024-07-18, input'],
  ['2027-01-23', 'gpt-realtime', 'gpt-realtime audio, input'],
])('on %s finds %s in the line item %j', async (day, model, item) => {
  await node.use(day, 'acme', model, 1000, 0, { cost: '4' }, { provider: 'openai' });
  expect(findings(await node.reconcile(openAiCosts([[day, item, 3]])))).toEqual([
    `${day.slice(8)} unexplained -1 acme=-1`,
  ]);
});

it('takes dollars beside columns and titles that only look like a currency', async () => {
  const file = `Spend in all projects\ndate,model,provider,amount,Currency Code,Currency rate,Unit,Team
${DAY},gpt-5,azure,2,usd,0.92,tokens,CAD`;
  expect((await node.reconcile(file)).status).toBe('agrees');
});

it.skipIf(!process.env.EARMARK_TEST_DATA)(
  'reads the public FOCUS sample, which has no charge for a model',
  async () => {
    const result = await node.reconcile(readFileSync(`${process.env.EARMARK_TEST_DATA}/focus-1.0-sample.csv`, 'utf8'));
    expect(result.files).toMatchObject([{ format: 'focus', rows: 1000, skipped_rows: 1000 }]);
    expect(findings(result)).toEqual([]);
  },
);
