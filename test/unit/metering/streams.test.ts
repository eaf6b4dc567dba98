import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import * as answers from '../../support/provider-answers.js';
import { BEDROCK, bytesOf, CHAT, GEMINI, MESSAGES, pass, read, RESPONSES } from './calls.js';

const { data, typed } = answers;
const streamed = { model: 'm', stream: true };
const asked = { ...streamed, stream_options: { include_usage: true } };
const search = { type: 'web_search_call', id: 'ws', status: 'completed', action: { type: 'search' } };
const tokens = { input_tokens: 9, output_tokens: 4, total_tokens: 13 };
// Text that looks like usage, a comment, and a character that ends a line in JavaScript but not in a stream.
const decoy = [': ping\n\n', answers.chatChunk('m', [{ delta: { content: '"usage": {"prompt_tokens": 1}\u2028' } }])];
const chat = [...decoy, ...answers.chat(asked)];
const withEnds = (end) => chat.map((piece) => piece.replaceAll('\n', end));

// The path, the request, the answer, which piece has the final usage, and whether the caller is spared that piece.
const SAMPLES = {
  'Chat, asked for usage': [CHAT, asked, chat, -2],
  'Chat, not asked': [CHAT, streamed, chat, -2, true],
  'Chat with CRLF': [CHAT, streamed, withEnds('\r\n'), -2, true],
  'Chat with CR': [CHAT, streamed, withEnds('\r'), -2, true],
  Responses: [RESPONSES, streamed, answers.responses(streamed, undefined, [search]), -1],
  Messages: [MESSAGES, streamed, answers.messages(streamed), -2],
  Gemini: [GEMINI.replace('generate', 'streamGenerate'), {}, answers.gemini(streamed, { webSearchQueries: ['a'] }), -1],
  Converse: [`${BEDROCK}/converse-stream`, {}, answers.converse(streamed), -1],
  Invoke: [`${BEDROCK}/invoke-with-response-stream`, {}, answers.invoke(streamed), -2],
  images: [
    '/v1/images/generations',
    { model: 'gpt-image-1', stream: true },
    [typed({ type: 'image_generation.partial_image' }), typed({ type: 'image_generation.completed', usage: tokens })],
    -1,
  ],
  speech: [
    '/v1/audio/speech',
    { model: 'gpt-4o-mini-tts', input: 'a' },
    [data({ type: 'speech.audio.delta', audio: 'AAAA' }), data({ type: 'speech.audio.done', usage: tokens })],
    -1,
  ],
  'plain Chat': [CHAT, { model: 'm' }, answers.chat({ model: 'm' })],
  'plain embeddings': ['/v1/embeddings', { model: 'm' }, { usage: { prompt_tokens: 8 }, data: [[0.5]] }],
};

function split(bytes, points) {
  const ends = [...points.map((point) => point % (bytes.length + 1)).toSorted((a, b) => a - b), bytes.length];
  return ends.map((end, index) => bytes.subarray(ends[index - 1] ?? 0, end));
}

const isEstimate = ({ estimated, usage, provider_usage }) => estimated === true || (!usage && !provider_usage);

describe.each(Object.entries(SAMPLES))('%s', (_, [path, request, answer, usageAt, hidden]) => {
  const whole = bytesOf(answer);
  const run = (chunks, cut) => pass(read(path, request), answers.contentTypeOf(answer), chunks, { cut });
  const [usageStart, usageEnd] = usageAt
    ? [usageAt, usageAt + answer.length + 1].map((end) => bytesOf(answer.slice(0, end)).length)
    : [0, whole.length];
  // An event's data is whole before the line ends that follow it.
  const usageKnownAt = usageEnd - (typeof answer[0] === 'string' ? /[\r\n]*$/.exec(answer.at(usageAt))[0].length : 0);
  const expectedBytes = (length) =>
    hidden && length >= usageKnownAt
      ? Buffer.concat([whole.subarray(0, usageStart), whole.subarray(usageEnd, Math.max(usageEnd, length))])
      : whole.subarray(0, length);
  const measured = run([whole]).report;

  test('is measured when it is whole, even a byte at a time', () => {
    expect(measured).toMatchObject({ outcome: 'complete', provider_usage: expect.anything() });
    expect(measured.estimated).toBeUndefined();
    expect(JSON.stringify(measured)).not.toContain('wörld');
    expect(run(Array.from(whole, (byte) => Buffer.of(byte)))).toEqual({
      passed: expectedBytes(whole.length),
      report: measured,
    });
  });

  test('passes the same bytes and has the same charge, however it is cut and split', async () => {
    const cuts = fc.constantFrom(undefined, 'interrupted', 'cancelled');
    await fc.assert(
      fc.property(
        fc.nat(whole.length),
        fc.array(fc.nat(whole.length), { maxLength: 30 }),
        cuts,
        (length, points, cut) => {
          const bytes = whole.subarray(0, length);
          const { passed, report } = run(split(bytes, points), cut);
          expect(passed.toString('latin1')).toBe(expectedBytes(length).toString('latin1'));
          expect(report).toEqual(run([bytes], cut).report);
        },
      ),
      { seed: 12, numRuns: 150 },
    );
  });

  test('is marked as an estimate if it is cut at any byte before its usage', () => {
    for (let length = 0; length < whole.length; length++) {
      const { report } = run([whole.subarray(0, length)], 'interrupted');
      if (isEstimate(report) !== length < usageKnownAt) expect.fail(`Cut at ${length}: ${JSON.stringify(report)}`);
      if (length < usageKnownAt && report.outcome !== 'interrupted') expect.fail(`Cut at ${length}: ${report.outcome}`);
    }
  });
});
