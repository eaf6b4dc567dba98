import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { usage as usageSchema } from '#contracts/usage';
import { createPrices } from '#pricing/price-list';

const folder = process.env.EARMARK_TEST_DATA;
const PRICED_AT = Date.parse('2025-11-06T12:00:00Z');
const NATIVE = ['anthropic/default', 'google/default', 'openai/chat', 'openai/responses'];

/** By row, what the compaction or advisor tokens add to the file's price: counts times rates per million. */
const LEFT_OUT = {
  204: 2518 * 5 + 22 * 25,
  211: 100 * 3 + 55_096 * 3.75 + 82 * 15,
  243: 55_196 * 3 + 125 * 15,
  245: 2529 * 5 + 38 * 25,
  250: 2564 * 10 + 99 * 50,
};

describe.skipIf(!folder)('usage bodies published with pydantic/genai-prices', () => {
  const rows = folder ? JSON.parse(readFileSync(join(folder, 'provider-usage-bodies.json'), 'utf8')) : [];
  const prices = createPrices({});

  test('each body that its own provider prices costs what the file says, plus its iterations', () => {
    let compared = 0;
    for (const [index, { body, model, extracted }] of rows.entries()) {
      const native = extracted
        .flatMap(({ extractors, usage }) => extractors.map((extractor) => ({ ...extractor, usage })))
        .find(
          ({ provider_id, api_flavor, input_price }) => input_price && NATIVE.includes(`${provider_id}/${api_flavor}`),
        );
      if (!native) continue;
      const { provider_id: provider, input_price, output_price, total_price, usage } = native;
      const expected = Number(total_price ?? Number(input_price) + Number(output_price)) + (LEFT_OUT[index] ?? 0) / 1e6;
      const bare = body.usage ?? body.usageMetadata;
      for (const [given, attributes] of [
        [body, {}],
        [body, { provider }],
        [bare, { model }],
      ]) {
        const charged = prices.chargeProviderUsage(given, attributes, PRICED_AT);
        expect(Math.abs(Number(charged.usage.cost) - expected), `row ${index}`).toBeLessThan(1e-11);
        if (index in LEFT_OUT) continue;
        expect(charged.usage).toMatchObject({
          input_tokens: usage.input_tokens ?? 0,
          output_tokens: usage.output_tokens ?? 0,
        });
      }
      compared++;
    }
    expect(compared).toBe(1078);
  });

  test('every body is read into valid usage, with no unknown count but audio that the list has no rate for', () => {
    expect(rows).toHaveLength(1577);
    for (const { body } of rows) {
      const { usage } = prices.chargeProviderUsage(body, {}, PRICED_AT);
      expect(usageSchema.parse(usage)).toEqual(usage);
      expect(Object.keys(usage).filter((name) => /^provider:(?!\w+_audio_tokens)/.test(name))).toEqual([]);
    }
  });
});
