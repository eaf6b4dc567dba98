import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { parse as parseYaml } from 'yaml';
import { parseMoney } from '#contracts/money';
import { sharedPolicy } from '#contracts/policy';
import { parse } from '#contracts/problem';
import { createPrices } from '#pricing/price-list';
import { codeBlocks, readPage } from '../../support/manual.js';

const NOW = Date.parse('2027-01-04T12:00:00Z');
const MILLION = { input_tokens: 1_000_000 };
const pricesOf = (policy = {}) => createPrices(parse(sharedPolicy, policy));
const bundled = pricesOf();
const input = (input_tokens, entry) => ({ per_million: { input_tokens }, ...entry });
const cost = (prices, attributes, usage = MILLION, time = NOW) => prices.charge(usage, attributes, time).usage.cost;

describe('exact charges', () => {
  test('cache writes are a part of input, at their own rate', () => {
    const usage = { input_tokens: 12_307, cache_write_tokens: 12_304, output_tokens: 550 };
    expect(bundled.charge(usage, { model: 'claude-sonnet-4-5' }, NOW)).toEqual({
      usage: { ...usage, cost: '0.054399' },
      lines: [
        {
          model: 'claude-sonnet-4-5',
          provider: 'anthropic',
          rates: { input_tokens: '3', cache_write_tokens: '3.75', output_tokens: '15' },
        },
      ],
      unpriced: false,
    });
  });

  const tiered = pricesOf({
    prices: [
      {
        model: 'long',
        per_million: { input_tokens: 3, cache_write_tokens: 3.75, cache_write_1h_tokens: 6 },
        tiers: [
          {
            above_input_tokens: 200_000,
            per_million: { input_tokens: 6, cache_write_tokens: 7.5, cache_write_1h_tokens: 12 },
          },
        ],
      },
    ],
  });
  test.each(['long', 'claude-sonnet-4-5'])(
    'a tier of %s is a cliff on all input, strictly above its start',
    (model) => {
      expect(cost(tiered, { model }, { input_tokens: 250_000, cache_write_tokens: 250_000 })).toBe('1.875');
      expect(cost(tiered, { model }, { input_tokens: 250_000, cache_write_1h_tokens: 250_000 })).toBe('3');
      expect(cost(tiered, { model }, { input_tokens: 200_000 })).toBe('0.6');
      expect(cost(tiered, { model }, { input_tokens: 200_001 })).toBe('1.200006');
    },
  );

  test('a million charges of one token come to the price of a million', () => {
    let sum = 0n;
    for (let i = 0; i < 1_000_000; i++) sum += parseMoney(cost(bundled, { model: 'gpt-4o-mini' }, { input_tokens: 1 }));
    expect(sum).toBe(parseMoney('0.15'));
    expect(3n * bundled.estimate({ cost: '0.1' }, {}, NOW)).toBe(parseMoney('0.3'));
  });

  test('a charge rounds once, to the nearest, and an estimate up', () => {
    const prices = pricesOf({
      prices: [{ model: 'tiny', per_million: { input_tokens: '0.0000004', output_tokens: '0.0000004' } }],
    });
    expect(cost(prices, { model: 'tiny' }, { input_tokens: 1 })).toBe('0');
    expect(cost(prices, { model: 'tiny' }, { input_tokens: 1, output_tokens: 1 })).toBe('0.000000000001');
    expect(prices.estimate({ input_tokens: 1 }, { model: 'tiny' }, NOW)).toBe(1n);
  });

  test('the largest count loses no digit', () => {
    expect(cost(bundled, { model: 'gpt-5' }, { input_tokens: 999_999_999_999_999 })).toBe('1249999999.99999875');
  });

  test('a given cost is taken as it is', () => {
    const usage = { cost: '0', ...MILLION };
    expect(bundled.charge(usage, { model: 'gpt-5' }, NOW)).toEqual({
      usage,
      lines: [{ model: 'gpt-5', provider: 'openai' }],
      unpriced: false,
    });
    expect(bundled.estimate(usage, { model: 'm1' }, NOW)).toBe(0n);
  });
});

describe('estimates', () => {
  test('price reads as misses, and writes only when stated', () => {
    const estimate = (usage) => bundled.estimate({ input_tokens: 1000, ...usage }, { model: 'claude-sonnet-4-5' }, NOW);
    expect(estimate({})).toBe(parseMoney('0.003'));
    expect(estimate({ cache_read_tokens: 1000 })).toBe(parseMoney('0.003'));
    expect(estimate({ cache_write_1h_tokens: 1000 })).toBe(parseMoney('0.006'));
  });

  test('are never below the charge for the same counts', async () => {
    const rate = fc.nat(1e9).map((n) => n / 1e8);
    const count = fc.nat(100_000);
    const rates = fc.record(
      {
        input_tokens: rate,
        output_tokens: rate,
        cache_read_tokens: rate,
        cache_write_tokens: rate,
        cache_write_1h_tokens: rate,
      },
      { requiredKeys: ['input_tokens', 'output_tokens'] },
    );
    const property = fc.property(
      rates,
      rates,
      fc.tuple(count, count, count, count, count),
      (base, above, [a, b, c, d, e]) => {
        const prices = pricesOf({
          prices: [{ model: 'm', per_million: base, tiers: [{ above_input_tokens: 150_000, per_million: above }] }],
        });
        const usage = {
          input_tokens: a + b + c + d,
          cache_read_tokens: b,
          cache_write_tokens: c,
          cache_write_1h_tokens: d,
          output_tokens: e,
        };
        expect(prices.estimate(usage, { model: 'm' }, NOW)).toBeGreaterThanOrEqual(
          parseMoney(cost(prices, { model: 'm' }, usage)),
        );
      },
    );
    await fc.assert(property, { seed: 3, numRuns: 300 });
  });
});

describe('unknown is not zero', () => {
  test.each(['my-llama', 'mystery-model', 'no-such-model', 'm1', 'gpt-made-up', 'constructor', ' '])(
    '%j has no price',
    (model) => {
      expect(bundled.describe(model, NOW)).toBeUndefined();
      expect(bundled.chargesForOutput({ model }, NOW)).toBe(false);
      expect(bundled.estimate(MILLION, { model }, NOW)).toBe('unpriced');
      expect(bundled.charge(MILLION, { model }, NOW)).toEqual({
        usage: MILLION,
        lines: [{ model, unpriced: true }],
        unpriced: true,
      });
    },
  );

  test.each(['in-house', 'my-openai-clone', 'litellm', 'aws'])(
    'the provider %s does not take the price of another',
    (provider) => {
      expect(bundled.estimate(MILLION, { model: 'gpt-5', provider }, NOW)).toBe('unpriced');
    },
  );

  test('tokens without a model are unpriced; no tokens are nothing to price', () => {
    expect(bundled.estimate(MILLION, {}, NOW)).toBe('unpriced');
    expect(bundled.estimate({ input_tokens: 0, gpu_ms: 5 }, { model: 'm1' }, NOW)).toBeUndefined();
    expect(bundled.charge({ gpu_ms: 5 }, {}, NOW)).toEqual({ usage: { gpu_ms: 5 }, lines: [{}], unpriced: false });
  });

  test('zero is a price, and a class without a rate is not', () => {
    const prices = pricesOf({
      prices: [{ model: 'free', per_million: { input_tokens: 0, output_tokens: 0 } }, input(2, { model: 'half' })],
    });
    expect(prices.estimate(MILLION, { model: 'free' }, NOW)).toBe(0n);
    expect(cost(prices, { model: 'free' })).toBe('0');
    expect(cost(prices, { model: 'gpt-5' }, { input_tokens: 0 })).toBe('0');
    expect(['free', 'half', 'gpt-5'].map((model) => prices.chargesForOutput({ model }, NOW))).toEqual([
      false,
      false,
      true,
    ]);
    expect(prices.charge({ ...MILLION, cache_read_tokens: 9, output_tokens: 1 }, { model: 'half' }, NOW)).toMatchObject(
      { usage: { cost: '2' }, unpriced: true },
    );
  });
});

describe("the policy's prices", () => {
  test('go from the exact name to the longest pattern to the bundled list', () => {
    const prices = pricesOf({
      prices: [input(1, { model: 'gpt-*' }), input(2, { model: 'gpt-5*' }), input(3, { model: 'gpt-5' })],
    });
    expect(['gpt-4o', 'gpt-5-mini', 'gpt-5', 'o3'].map((model) => cost(prices, { model }))).toEqual([
      '1',
      '2',
      '3',
      '2',
    ]);
    expect(prices.charge(MILLION, { model: 'gpt-4o' }, NOW).lines).toEqual([
      { model: 'gpt-4o', provider: 'openai', priced_as: 'gpt-*', rates: { input_tokens: '1' } },
    ]);
  });

  test('are narrowed by provider and service tier', () => {
    const model = 'gpt-5';
    const prices = pricesOf({
      prices: [
        input(1, { model }),
        input(2, { model, provider: 'bedrock' }),
        input(3, { model, service_tier: 'flex' }),
      ],
    });
    const narrowings = [{}, { provider: 'aws' }, { provider: 'azure' }, { service_tier: 'flex' }];
    expect(narrowings.map((more) => cost(prices, { model, ...more }))).toEqual(['1', '2', '1', '3']);
  });

  test("give their provider to a model, but a pattern does not claim another provider's", () => {
    const prices = pricesOf({
      prices: [
        input(0, { model: '*', provider: 'ollama' }),
        input(1, { model: 'our-*', provider: 'lab' }),
        input(1, { model: 'plain' }),
      ],
    });
    expect(['our-7b', 'gpt-5', 'plain', 'm1'].map((model) => prices.describe(model, NOW))).toMatchObject([
      { provider: 'lab', capabilities: [] },
      { provider: 'openai', capabilities: [] },
      { provider: undefined, capabilities: [] },
      undefined,
    ]);
    expect([cost(prices, { model: 'gpt-5' }), cost(prices, { model: 'gpt-5', provider: 'ollama' })]).toEqual([
      '1.25',
      '0',
    ]);
  });

  test('add capabilities and per-unit prices to bundled token prices', () => {
    const prices = pricesOf({
      prices: [
        { per_unit: { searches: 0.01, seats: 1 } },
        { model: 'gpt-5', capabilities: ['tools'], per_unit: { searches: 0.02 } },
      ],
    });
    expect(prices.describe('gpt-5', NOW)).toMatchObject({ provider: 'openai', capabilities: ['tools'] });
    const { usage, lines } = prices.charge({ ...MILLION, searches: 2, seats: -1, bytes: 9 }, { model: 'gpt-5' }, NOW);
    expect([usage.cost, lines[0].rates]).toEqual(['1.29', { input_tokens: '1.25', searches: '0.02' }]);
    expect(cost(prices, {}, { searches: 2 })).toBe('0.02');
    expect(prices.charge(MILLION, { model: 'gpt-5' }, NOW).lines[0].rates).toEqual({ input_tokens: '1.25' });
  });

  test('are not discounted, as bundled prices are', () => {
    const prices = pricesOf({ prices: [input(1, { model: 'gpt-4o' })], discounts: { openai: 0.1, bedrock: 1 } });
    const models = ['gpt-4o', 'gpt-5', 'claude-haiku-4-5', 'amazon.nova-pro-v1:0'];
    expect(models.map((model) => cost(prices, { model }))).toEqual(['1', '1.125', '1', '0']);
  });

  test.each([
    [input(1), 'model'],
    [{ capabilities: ['tools'] }, 'model'],
    [{ model: 'm' }, 'per_million'],
    [{ model: 'm', per_million: { cache_read_tokens: 1 } }, 'per_million'],
    [{ per_unit: { cost: 1 } }, 'per_unit.cost'],
    [{ per_unit: { requests: 1 } }, 'per_unit.requests'],
    [{ per_unit: { input_tokens: 1 } }, 'per_unit.input_tokens'],
    [{ model: 'm', capabilities: [], tiers: [] }, 'tiers'],
    [
      input(1, { model: 'm', tiers: [input(2, { above_input_tokens: 5 }), input(3, { above_input_tokens: 5 })] }),
      'tiers.1.above_input_tokens',
    ],
  ])('refuse %j at %s', (entry, field) => {
    expect(() => pricesOf({ prices: [entry] })).toThrow(`prices.0.${field}: `);
  });
});

test('the examples in the manual cost what it says', () => {
  const manual = readPage('docs/prices.md');
  const prices = pricesOf(parseYaml(codeBlocks(manual, 'yaml')[0]));
  const rows = [...manual.matchAll(/^\| `(\{.*\})` +\| `(\{.*\})` +\| ([\d.]+) +\|$/gm)];
  expect(rows).toHaveLength(6);
  for (const [, attributes, usage, expected] of rows)
    expect(cost(prices, parseYaml(attributes), parseYaml(usage))).toBe(expected);
});
