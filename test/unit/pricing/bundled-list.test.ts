import { readFileSync } from 'node:fs';
import { calcPrice, waitForUpdate } from '@pydantic/genai-prices';
import { expect, test } from 'vitest';
import { priceList } from '#contracts/price-list';
import { BUNDLED } from '#pricing/catalog';
import { createPrices } from '#pricing/price-list';
import { PROVIDER_FEES } from '#pricing/provider-facts';

const NOW = Date.parse('2027-01-04T12:00:00Z');
const prices = createPrices({});
const providers = await waitForUpdate();
const perMillion = (attributes, time = NOW) => prices.charge({ input_tokens: 1_000_000 }, attributes, time).usage.cost;

test('every listed model costs what the library says, at each size and service tier', () => {
  let compared = 0;
  for (const { id: provider, models } of providers) {
    for (const { id: model, price_variants } of models) {
      for (const tier of price_variants ? [undefined, 'batch', 'flex', 'priority'] : [undefined]) {
        // Earmark halves a batch where the list has no such variant, and the library does not.
        if (tier === 'batch' && !price_variants.some(({ when }) => when.processing)) continue;
        for (const input_tokens of [9000, 900_000]) {
          const usage = {
            input_tokens,
            cache_read_tokens: 700,
            cache_write_tokens: 300,
            output_tokens: 500,
            web_searches: PROVIDER_FEES.has(provider) ? 0 : 1,
          };
          const priceContext = tier && (tier === 'batch' ? { processing: tier } : { service_tier: tier });
          const expected = calcPrice(usage, model, { providerId: provider, timestamp: new Date(NOW), priceContext });
          if (!expected) continue;
          const { cost = '0' } = prices.charge(
            { ...usage, output_image_tokens: 0 },
            { model, provider, service_tier: tier },
            NOW,
          ).usage;
          expect(Number(cost), `${provider} ${model} ${tier}`).toBeCloseTo(expected.total_price, 10);
          compared++;
        }
      }
    }
  }
  expect(compared).toBeGreaterThan(3000);
});

test('the bundled list is known by its version, and would pass as an update', () => {
  const { dependencies } = JSON.parse(readFileSync('package.json', 'utf8'));
  expect(BUNDLED.source).toBe(`genai-prices ${dependencies['@pydantic/genai-prices']}`);
  expect(priceList.parse(providers)).toHaveLength(providers.length);
});

test('a cached price ends when the price does, in either direction', () => {
  const cut = Date.parse('2025-06-10T00:00:00Z');
  expect([cut - 1, cut, cut - 1].map((time) => perMillion({ model: 'o3' }, time))).toEqual(['10', '2', '10']);
  const offPeak = Date.parse('2025-06-10T16:30:00Z');
  const times = [offPeak - 1, offPeak, offPeak + 8 * 3_600_000];
  expect(times.map((time) => perMillion({ model: 'deepseek-chat' }, time))).toEqual(['0.27', '0.135', '0.27']);
});

test.each([
  ['gpt-5-2025-08-07', undefined, 'openai', 'gpt-5'],
  ['GPT-5', 'Azure-OpenAI', 'Azure-OpenAI', 'gpt-5'],
  ['text-embedding-3-small', undefined, 'openai', undefined],
  ['models/gemini-2.5-pro', undefined, 'google', 'gemini-2.5-pro'],
  [
    'us.anthropic.claude-sonnet-4-5-20250929-v1:0',
    undefined,
    'aws',
    'regional.anthropic.claude-sonnet-4-5-20250929-v1:0',
  ],
])('%s at %s records what it matched', (model, given, provider, priced_as) => {
  const { lines } = prices.charge({ input_tokens: 1 }, { model, provider: given }, NOW);
  expect(lines).toEqual([{ model, provider, priced_as, rates: { input_tokens: expect.any(String) } }]);
});
