import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { getEncoding } from 'js-tiktoken';
import { expect, test } from 'vitest';
import { textSize } from '#metering/request/text-size';
import { BEDROCK, CHAT, GEMINI, MESSAGES, read, RESPONSES } from './calls.js';

const digests = (encoding) =>
  Array.from({ length: 40 }, (_, n) => createHash('sha256').update(String(n)).digest(encoding)).join('');
const most = (path, body) => read(path, body).admission.bound.input_tokens;

test('the bound is not below a real tokenizer, and the likely count is within a factor of two', () => {
  const tokenizer = getEncoding('o200k_base');
  const samples = {
    prose: 'The budget was spent before the end of the month, so the last few calls were turned away.',
    code: readFileSync(import.meta.filename, 'utf8'),
    numbers: JSON.stringify(Array.from({ length: 200 }, (_, n) => n * 37.11)),
    hex: digests('hex'),
    base64: digests('base64'),
    japanese: '今月の予算を使い切ったため、残りの呼び出しは拒否されました。',
    russian: 'Бюджет был исчерпан до конца месяца.',
    hindi: 'महीने के अंत से पहले बजट खत्म हो गया।',
    emoji: '🌍🧾🪙🧑‍🚀',
  };
  for (const [name, text] of Object.entries(samples)) {
    const [real, size] = [tokenizer.encode(text).length, textSize([text])];
    expect.soft(size.most, name).toBeGreaterThanOrEqual(real);
    expect.soft(Math.abs(Math.log2(size.likely / real)), name).toBeLessThan(1);
  }
});

test.each([2, 5, 16, 100, 1024])('long text that repeats every %d characters is sampled fairly', (period) => {
  const unit = 'a'.repeat(period - (period >> 1)) + '予'.repeat(period >> 1);
  const repeats = 409_600 / period;
  const ratio = textSize([unit.repeat(repeats)]).most / (textSize([unit]).most * repeats);
  expect(ratio).toBeGreaterThanOrEqual(1);
  expect(ratio).toBeLessThan(1.15);
});

const large = 'A'.repeat(100_000);

test.each([
  [CHAT, { messages: [{ content: [{ type: 'image_url', image_url: { url: large } }] }] }],
  [RESPONSES, { input: [{ type: 'computer_call_output', output: { type: 'computer_screenshot', image_url: large } }] }],
  [RESPONSES, { input: [{ output: { frames: [{ image_url: large }] } }] }],
  [RESPONSES, { input: [{ type: 'image_generation_call', result: large }] }],
  [MESSAGES, { messages: [{ content: [{ type: 'image', source: { data: large } }] }] }],
  [GEMINI, { contents: [{ parts: [{ inline_data: { mime_type: 'image/png', data: large } }] }] }],
  [`${BEDROCK}/converse`, { messages: [{ content: [{ image: { source: { bytes: large } } }] }] }],
])('an image to %s is not counted as text', (path, body) => {
  expect(most(path, body)).toBeGreaterThan(3000);
  expect(most(path, body)).toBeLessThan(3100);
});

test('tools, their arguments whatever their type, and fields that are not known all count as text', () => {
  expect(most(CHAT, { tools: [{ description: 'word '.repeat(900) }] })).toBeGreaterThan(2000);
  expect(most(CHAT, { documents: [large] })).toBeGreaterThan(100_000);
  const content = [{ type: 'tool_use', input: { type: 'image', content: large } }];
  expect(most(MESSAGES, { messages: [{ content }] })).toBeGreaterThan(100_000);
});

test('a text file counts a token for each byte, and a PDF does not', () => {
  const text = digests('hex').repeat(40);
  const data = btoa(text);
  for (const [path, part] of [
    [RESPONSES, { type: 'input_file', file_data: `data:text/plain;base64,${data}` }],
    [CHAT, { type: 'file', file: { file_data: data } }],
    [MESSAGES, { type: 'document', source: { type: 'base64', data } }],
    [GEMINI, { inlineData: { mimeType: 'text/plain', data } }],
  ]) {
    expect(most(path, { input: [part] })).toBeGreaterThanOrEqual(text.length);
  }
  const pdf = { type: 'input_file', file_data: `data:application/pdf;base64,${btoa(`%PDF-${text}`)}` };
  expect(most(RESPONSES, { input: [pdf] })).toBeLessThan(7000);
});

test('a prompt of any depth is measured', () => {
  expect(most(CHAT, `{"messages":${'['.repeat(100_000)}"${large}"${']'.repeat(100_000)}}`)).toBeGreaterThan(100_000);
});
