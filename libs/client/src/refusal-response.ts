import { localAnswer } from './answer.js';
import { type Protocol, refusalOf } from './metering.js';
import type { Problem } from './wire.js';

/** Thrown, a problem would be retried and then reported as a failure to connect to the provider. */
export function refusalResponse(protocol: Protocol, requestHeaders: Headers, problem: Problem): Response {
  const { body, ...init } = refusalOf(protocol, problem, requestHeaders);
  return new Response(body, init);
}

/** A refusal that the client makes in Earmark's place. */
export function refuse(
  protocol: Protocol,
  headers: Headers,
  code: 'price_unknown' | 'too_large',
  detail: string,
): Response {
  return refusalResponse(protocol, headers, localAnswer(422, code, detail).body as Problem);
}
