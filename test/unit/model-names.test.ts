import { expect, it } from 'vitest';
import { modelIn, modelKey } from '#finance/bills/model-names';

it('knows a model by its other names', () => {
  expect(modelKey('Claude 3.5 Sonnet 2024-10-22')).toBe(modelKey('claude-3-5-sonnet-latest'));
  expect(modelKey('Claude Haiku 3.5')).toBe(modelKey('us.anthropic.claude-3-5-haiku-20241022-v1:0'));
  expect(modelKey('gpt-5-mini')).not.toBe(modelKey('gpt-5'));
  expect(modelKey('ft:gpt-4o-mini-2024-07-18:acme::abc123')).not.toBe(modelKey('gpt-4o-mini'));
  expect(modelKey(modelIn('USE1-NovaPro-input-tokens'))).toBe(modelKey('amazon.nova-pro-v1:0'));
  expect(modelKey(modelIn('USE1-Llama3-1-70B-input-tokens'))).toBe(modelKey('meta.llama3-1-70b-instruct-v1:0'));
  const texts = [
    'gpt-4o-mini-0718-Inp-glbl',
    'Claude Sonnet 4.5 (Amazon Bedrock Edition)',
    'Gemini 2.5 Flash Text Input',
    'GPT 5 1M Tokens',
    'SSD P6',
  ];
  expect(texts.map(modelIn)).toEqual(['gpt-4o-mini', 'claude-sonnet-4.5', 'gemini-2.5-flash', 'gpt-5', undefined]);
});
