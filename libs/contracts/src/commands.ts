import { z } from 'zod';
import { dimensions, subject } from './attributes.js';
import { id, note, text } from './text.js';
import { estimate, usage } from './usage.js';

export const MAX_BATCH_COMMANDS = 1000;
export const MAX_WAIT_MS = 30_000;
export const DEFAULT_TTL_MS = 600_000;
const MAX_METADATA_LENGTH = 8192;
const MAX_DEPTH = 16;
const MAX_RESPONSE_DEPTH = 64;

export const outcome = z.enum(['complete', 'interrupted', 'cancelled', 'rejected', 'failed', 'declined']);
export type Outcome = z.infer<typeof outcome>;

/** Whether the JSON value can be stored as it was sent: no NUL, no lone surrogate, no rounded integer, and bounded nesting. */
function isStorable(value: unknown, depth: number): boolean {
  if (typeof value === 'number') return Number.isFinite(value);
  if (typeof value === 'string') return value.isWellFormed() && !value.includes('\0');
  if (typeof value !== 'object' || value === null) return true;
  return depth > 0 && Object.entries(value).every(([key, item]) => isStorable(key, 0) && isStorable(item, depth - 1));
}

const metadata = z
  .record(z.string(), z.unknown())
  .refine(
    (value) => isStorable(value, MAX_DEPTH) && JSON.stringify(value).length <= MAX_METADATA_LENGTH,
    `must be at most ${MAX_METADATA_LENGTH} characters of JSON, nested at most ${MAX_DEPTH} deep, without NUL or lone surrogates, and with no integer that a double would round: send that as a string`,
  );

function isShallow(value: unknown, depth: number): boolean {
  return (
    typeof value !== 'object' ||
    value === null ||
    (depth > 0 && Object.values(value).every((item) => isShallow(item, depth - 1)))
  );
}

const providerUsage = z
  .record(z.string(), z.unknown())
  .refine((value) => isShallow(value, MAX_RESPONSE_DEPTH), `must be nested at most ${MAX_RESPONSE_DEPTH} deep`);

const ttlMs = z.int().min(1000).max(86_400_000);
const tenant = { tenant_id: id.optional() };

const admission = {
  bound: estimate
    .optional()
    .describe('The most that the call can use. Budgets, quotas, ceilings and envelopes hold it'),
  answers: z.int().min(1).max(1_000_000).optional().describe('With a bound: how many answers its output is for'),
  unseen_input: z.boolean().optional().describe('With a bound: the call has more input than the request shows'),
  dimensions: dimensions.optional(),
  wait_ms: z.int().min(0).max(MAX_WAIT_MS).optional(),
  degradable: z.boolean().optional(),
};

/** What a call used. */
const report = {
  usage: usage.optional().describe('Beside provider_usage: counts that the response leaves out, such as web_searches'),
  provider_usage: providerUsage.optional(),
  estimated: z.boolean().optional().describe('The usage is an estimate, which a measured report may replace'),
  provider_request_id: text.optional().describe("The provider's id for the request, by which the charge can be found"),
  outcome: outcome.optional(),
  dimensions: dimensions.optional(),
};

export const reserveBody = z.strictObject({
  ...tenant,
  ...admission,
  operation_id: id,
  estimate,
  subject: subject.optional(),
  ttl_ms: ttlMs.optional(),
  requires: z.array(text).max(32).optional(),
  dry_run: z.boolean().optional(),
  envelope: z.boolean().optional(),
  parent: id.optional(),
  settle: z.boolean().optional(),
  metadata: metadata.optional(),
});
export const attemptBody = z.strictObject({ ...tenant, ...admission, attempt_id: id, estimate: estimate.optional() });
export const chargeBody = z.strictObject({ ...tenant, ...report, attempt_id: id });
export const settleBody = z.strictObject({ ...tenant, ...report });
export const releaseBody = z.strictObject({ ...tenant, reason: note.optional() });
export const extendBody = z.strictObject({
  ...tenant,
  ttl_ms: ttlMs,
  usage: estimate.optional().describe('What an open attempt has used so far. An expiry is charged no less'),
  attempt_id: id.optional().describe('That attempt; the newest open one by default'),
});

/** The `data` of a usage CloudEvent. */
export const usageBody = z.strictObject({
  ...tenant,
  ...report,
  subject: subject.optional(),
  metadata: metadata.optional(),
});

export type ReserveBody = z.output<typeof reserveBody>;
export type AttemptBody = z.output<typeof attemptBody>;
export type ChargeBody = z.output<typeof chargeBody>;
export type SettleBody = z.output<typeof settleBody>;
export type ReleaseBody = z.output<typeof releaseBody>;
export type ExtendBody = z.output<typeof extendBody>;
export type UsageBody = z.output<typeof usageBody>;

export const batchCommand = z.discriminatedUnion('command', [
  reserveBody.extend({ command: z.literal('reserve') }),
  attemptBody.extend({ command: z.literal('attempt'), operation_id: id }),
  chargeBody.extend({ command: z.literal('charge'), operation_id: id }),
  settleBody.extend({ command: z.literal('settle'), operation_id: id }),
  releaseBody.extend({ command: z.literal('release'), operation_id: id }),
  extendBody.extend({ command: z.literal('extend'), operation_id: id }),
]);
export type BatchCommand = z.output<typeof batchCommand>;

/** Each command is checked by itself, so that a bad one fails alone. */
export const batchBody = z.strictObject({
  tenant_id: id.optional().describe('For a key bound to no tenant: the tenant of every command'),
  commands: z.array(z.unknown()).max(MAX_BATCH_COMMANDS),
  hand_back_waits: z
    .boolean()
    .optional()
    .describe('A command that would wait is answered at once with 202 and `wait_ms`, to be sent again alone'),
});
