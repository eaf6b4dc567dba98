import { z } from 'zod';
import { chargeBody, releaseBody, settleBody, usageBody } from './commands.js';
import { isObject, readJson } from './json.js';
import { invalid, reasonCode } from './problem.js';
import { id, text, time } from './text.js';

export const MAX_BATCH_EVENTS = 10_000;
export const STRUCTURED = 'application/cloudevents+json';

/** Extension attributes are allowed, and only `traceparent` is kept. */
const envelope = z.object({
  specversion: z.literal('1.0', 'must be "1.0"'),
  id: text,
  source: z.string().regex(/^[^\p{Cc}\p{Cs}]{1,1024}$/u, 'must be 1 to 1024 characters, without control characters'),
  type: text,
  time: z.string().toUpperCase().pipe(time).nullish(),
  subject: z.string().nullish().describe('The operation of a charge or an ending, unless data.operation_id names it'),
  traceparent: z.unknown().optional(),
});

const eventOf = <Data extends z.ZodType>(data: Data): z.ZodObject<typeof envelope.shape & { data: Data }> =>
  z.compile(z.object({ ...envelope.shape, data }));

const operation = { operation_id: id.optional() };

export const usageEvent = eventOf(usageBody);

/** The types that carry a command on a reservation. Any other type is usage. */
export const COMMAND_EVENTS = new Map([
  ['earmark.charge', { name: 'charge', schema: eventOf(chargeBody.extend(operation)) }],
  ['earmark.settle', { name: 'settle', schema: eventOf(settleBody.extend(operation).nullish()) }],
  ['earmark.release', { name: 'release', schema: eventOf(releaseBody.extend(operation).nullish()) }],
] as const satisfies [string, object][]);

const receipt = z.object({
  outcome: z.enum(['recorded', 'repeat', 'refused']),
  position: z.int().optional(),
  reason_code: reasonCode.optional(),
  detail: z.string().optional(),
});
export type Receipt = z.infer<typeof receipt>;

export const usageAnswer = z.object({
  recorded: z.int(),
  repeats: z.int(),
  refused: z.int(),
  position: z.int().describe('The highest among the events, for min_position; 0 if none was taken'),
  results: z.array(receipt).describe('One for each event, in order'),
});
export type UsageAnswer = z.infer<typeof usageAnswer>;

export type Headers = Readonly<Record<string, string | string[] | undefined>>;

const headersOf = (prefix: string): { attribute: string; header: string }[] =>
  Object.keys(envelope.shape).map((attribute) => ({ attribute, header: prefix + attribute }));
const BINARY_MODE = { 'ce-': headersOf('ce-'), ce_: headersOf('ce_') };

/** HTTP percent-encodes attributes; Kafka's headers are text as it is. */
function percentDecoded(field: string, value: string): string {
  try {
    return decodeURIComponent(value);
  } catch {
    throw invalid({ field, message: 'must be percent-encoded UTF-8, with "%" written as "%25"' });
  }
}

/** Whether the event's attributes are in the headers, and the body is only its data. */
export function isBinaryMode(headers: Headers, prefix: 'ce-' | 'ce_'): boolean {
  const structured = /^application\/cloudevents/i.test(String(headers['content-type']));
  return !structured && BINARY_MODE[prefix].some(({ header }) => header in headers);
}

/** The event that an HTTP request (`ce-`) or a Kafka record (`ce_`) holds, not yet checked. */
export function unwrap(headers: Headers, body: Uint8Array | undefined, prefix: 'ce-' | 'ce_'): unknown {
  const content = readJson(body);
  if (!isBinaryMode(headers, prefix)) return content;
  const event: Record<string, unknown> = { data: content };
  for (const { attribute, header } of BINARY_MODE[prefix]) {
    const value = headers[header];
    event[attribute] = prefix === 'ce-' && typeof value === 'string' ? percentDecoded(header, value) : value;
  }
  return event;
}

/** The JSON format lets a sender that holds the data as bytes write it in base64. */
export function withData(event: unknown): { type?: unknown } {
  if (!isObject(event)) throw invalid({ field: '', message: 'must be one CloudEvent, as a JSON object' });
  if (typeof event.data_base64 !== 'string') return event;
  if ('data' in event && event.data !== null)
    throw invalid({ field: 'data_base64', message: 'cannot be given together with data' });
  return { ...event, data: readJson(Buffer.from(event.data_base64, 'base64')) } as object;
}
