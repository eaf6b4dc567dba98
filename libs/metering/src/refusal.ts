import type { Problem } from '#contracts/problem';
import type { HeaderReader, Protocol } from './protocol.js';

/** The SDKs sleep for as long as they are told to, so a longer wait is left to their caller. */
export const MAX_RETRY_AFTER_MS = 60_000;

/** Whether the sender of these headers ignores `x-should-retry`, and would retry this status. */
function retriesAnyway(headers: HeaderReader, status: number): boolean {
  const agent = headers.get('user-agent') ?? '';
  if (/\bai-sdk\b/.test(agent)) return status === 409 || status >= 429;
  // LangChain names itself only to OpenAI. It tells Anthropic that it may be a browser, and tells Google nothing.
  const mayBeBrowser = agent.startsWith('Anthropic/JS') && headers.get('anthropic-dangerous-direct-browser-access');
  if (/langchain/i.test(agent) || mayBeBrowser) return status > 413;
  return agent === '' && Boolean(headers.get('x-goog-api-key')) && status >= 500;
}

export interface Refusal {
  readonly status: number;
  readonly headers: Record<string, string>;
  readonly body: string;
}

/** A problem as an error that the caller's SDK can show, and that it retries only if a short wait will help. */
export function refusalOf(protocol: Protocol, problem: Problem, requestHeaders: HeaderReader): Refusal {
  const { retry_after_ms: afterMs } = problem;
  const retry = problem.status === 429 && (afterMs ?? 0) <= MAX_RETRY_AFTER_MS;
  const finalStatus = problem.status < 429 ? 400 : 403;
  const status = !retry && retriesAnyway(requestHeaders, problem.status) ? finalStatus : problem.status;
  const headers: Record<string, string> = { 'content-type': 'application/json', 'x-should-retry': String(retry) };
  if (afterMs !== undefined) {
    headers['retry-after'] = String(Math.ceil(afterMs / 1000));
    headers['retry-after-ms'] = String(afterMs);
  }
  return { status, headers, body: JSON.stringify(protocol.errorBody(`Earmark: ${problem.detail}`, status, problem)) };
}

/** The error that OpenAI's and Anthropic's SDKs both read. The one takes its message from `error`, the other from the top. */
export function typedError(message: string, _status: number, problem: Problem): object {
  const error = { type: 'earmark_refusal', code: problem.reason_code, message, earmark: problem };
  return { type: 'error', message, error };
}
