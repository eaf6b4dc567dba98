import { Call } from '#metering/call';
import { findRoute } from '#metering/routes';
import { contentTypeOf } from '../../support/provider-answers.js';

export const CHAT = '/v1/chat/completions';
export const RESPONSES = '/v1/responses';
export const MESSAGES = '/v1/messages';
export const GEMINI = '/v1beta/models/gemini-2.5-flash:generateContent';
export const BEDROCK = '/model/us.anthropic.claude-sonnet-4-5-20250929-v1%3A0';

export function read(path, body, { headers, provider, ...options } = {}) {
  const given = typeof body === 'string' || body instanceof FormData ? body : JSON.stringify(body);
  return Call.read(
    findRoute('POST', path).route,
    { path, headers: new Headers(headers), body: given, provider },
    options,
  );
}

export const bytesOf = (answer) =>
  Array.isArray(answer) ? Buffer.concat(answer.map((it) => Buffer.from(it))) : Buffer.from(JSON.stringify(answer));

/** Passes chunks through a call's meter. */
export function pass(call, type, chunks, { cut, elapsedMs = 0, status = 200, headers } = {}) {
  const { meter } = call.prepare({});
  meter.begin(status, new Headers({ 'content-type': type, ...headers }));
  const passed = Buffer.concat([...chunks.map((chunk) => meter.read(chunk)), meter.end()]);
  return { passed, report: meter.report(elapsedMs, cut) };
}

export const reportOf = (call, answer, how) => pass(call, contentTypeOf(answer), [bytesOf(answer)], how).report;
