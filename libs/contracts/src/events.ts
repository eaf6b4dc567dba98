import { z } from 'zod';
import { type Attributes, type Match } from './attributes.js';
import { outcome } from './commands.js';
import { role } from './control.js';
import type { RuleSpec, SharedPolicy, TenantPolicy } from './policy.js';
import type { ListedProvider } from './price-list.js';
import { SEPARATOR } from './text.js';
import { UPCAST_STEPS } from './upcast-steps.js';
import { recordedUsage as usage } from './usage.js';

/** The version of the schemas below. Every stored event carries the one it was written under. */
export const SCHEMA_VERSION = UPCAST_STEPS.length + 1;

/** The tenant of events that belong to none. */
export const PLATFORM = '';

/** Streams that are not a caller's operation start with a character that no caller can send. */
export const CONTROL_STREAM = `${SEPARATOR}control`;

const labels = z.record(z.string(), z.string());
const attributes = labels as z.ZodType<Attributes>;
const document = <Shape>(): z.ZodType<Shape> => z.record(z.string(), z.unknown()) as z.ZodType<Shape>;
const flag = z.literal(true).optional();

const line = z.object({
  model: z.string().optional(),
  provider: z.string().optional(),
  usage: usage.optional().describe("Left out when the charge has one line, whose usage is the charge's"),
  rates: labels.optional().describe('USD per million for tokens and per unit for other resources, after any discount'),
  service_tier: z.string().optional().describe("The tier that the response named, if not the attributes'"),
  speed: z.string().optional().describe('Likewise'),
  inference_geo: z.string().optional().describe('Likewise'),
  served_model: z.string().optional().describe('The model that the response named, if it is another'),
  priced_as: z.string().optional().describe('The price list entry that matched, if not the model itself'),
  loose_match: flag.describe('That entry matched only a part of the name, and may be for another model'),
  stated_cost: flag.describe('The cost is the one that the provider stated'),
  unpriced: flag,
  no_price_for: z.array(z.string()).optional().describe('What has no price, where the tokens have one'),
});
export type Line = z.infer<typeof line>;

const charge = z.object({ outcome, usage, lines: z.array(line), estimated: flag, unpriced: flag });
export type Charge = z.infer<typeof charge>;

const providerIds = {
  provider_request_id: z.string().optional(),
  provider_response_id: z.string().optional().describe("The id in the response's body, if it is another"),
};

/** How an attempt stood before an event: holding its estimate, charged, or neither. */
const standing = z.object({
  attributes: attributes.optional().describe("Left out when they are the event's"),
  held: usage.optional(),
  bound: usage.optional(),
  charge: charge.optional(),
});
export type Standing = z.infer<typeof standing>;

const written = {
  fingerprint: z.string().optional().describe('A hash of the command, by which a repeat is known'),
  traceparent: z.string().optional(),
};

const askedBound = z.object({ bound: usage, answers: z.int().optional(), unseen_input: z.boolean().optional() });
export type AskedBound = z.infer<typeof askedBound>;

const admission = {
  ...written,
  attributes,
  estimate: usage,
  bound: usage.optional().describe('What budgets, quotas and envelopes hold, in place of the estimate'),
  priced: flag.describe("The estimate's cost was worked out, not given"),
  group: z.string().optional(),
  degraded_from: z.string().optional(),
  obligations: z.array(z.string()).optional(),
  shadowed: z.array(z.string()).optional().describe('Shadow rates that would have refused it, and so did not count it'),
  policy_version: z.int(),
};

const ending = {
  ...written,
  attributes,
  permit: flag.describe("The operation's permit is freed"),
  undrawn: usage.optional().describe('What an envelope gives back'),
  reserved_at_ms: z.int().optional().describe('When that envelope was reserved'),
  freed: z.array(standing.extend({ attempt_id: z.string(), admitted_at_ms: z.int() })).optional(),
};

const authored = { author: z.string(), reason: z.string() };

/** Each event holds all that its effect on counters and spend depends on, so any part of the log can be read alone. */
export const eventData = {
  Reserved: z.object({
    ...admission,
    expires_at_ms: z.int(),
    asked: askedBound
      .optional()
      .describe('The bound as it was asked for, from which a later attempt works out its own'),
    envelope: flag,
    parent: z.string().optional(),
    requires: z.array(z.string()).optional(),
    degradable: flag,
    metadata: document<Record<string, unknown>>().optional(),
  }),
  AttemptAdmitted: z.object({
    ...admission,
    attempt_id: z.string(),
    admitted_at_ms: z.int(),
    was: standing.optional(),
  }),
  AttemptCharged: charge.extend({
    ...written,
    ...providerIds,
    attempt_id: z.string(),
    attributes,
    admitted_at_ms: z.int(),
    lapsed: flag.describe('Charged by expiry, so a late charge, settle or release replaces it'),
    was: standing.optional(),
  }),
  Settled: z.object({ ...ending, outcome }),
  Released: z.object({ ...ending, reason: z.string().optional() }),
  Expired: z.object(ending),
  Extended: z.object({
    ...written,
    expires_at_ms: z.int(),
    attempt_id: z.string().optional(),
    used_so_far: usage.optional(),
  }),
  Drawn: z.object({
    ...written,
    child: z.string(),
    attributes,
    reserved_at_ms: z.int(),
    drawn: usage.describe("What all the envelope's children now hold and have used"),
    bounds: usage.optional().describe("The part of that which is open attempts' bounds"),
    held_change: usage,
  }),
  UsageRecorded: charge.extend({
    ...written,
    ...providerIds,
    source: z.string(),
    id: z.string(),
    attributes,
    used_at_ms: z.int(),
    metadata: document<Record<string, unknown>>().optional(),
  }),
  Adjusted: z.object({
    ...written,
    ...authored,
    adjustment_id: z.string(),
    kind: z.enum(['manual', 'reconcile', 'reprice', 'attest']),
    attributes,
    usage: usage.describe('Signed amounts'),
    used_at_ms: z.int().describe('The time whose books it corrects'),
    moves_budgets: z.boolean(),
    priced: z
      .object({ charges: z.int(), tokens: z.int() })
      .optional()
      .describe('Unpriced charges that now have their cost'),
    details: document<Record<string, unknown>>().optional(),
  }),
  CapacityKept: z.object({
    ...written,
    rule_id: z.string(),
    capacity: z.string().describe('Names the counters of that rule, and of any other that counts the same'),
    attributes,
    used_at_ms: z.int(),
    usage: usage.describe('The part of what the events before it gave back that the tenant did not hold'),
  }),
  ThresholdCrossed: z.object({
    rule_id: z.string(),
    scope: labels,
    resource: z.string(),
    at: z.number(),
    action: z.string(),
    limit: z.string(),
    level: z.string(),
    reset_at: z.string().nullable(),
    shadow: flag,
  }),
  CountingStarted: z.object({
    rules: z.array(document<RuleSpec>()),
    tenant_rules: z.array(document<RuleSpec>()).optional().describe('Counted for every tenant'),
  }),
  PolicyChanged: z.object({
    policy_version: z.int(),
    edition: z.int().optional().describe('Of the default ceilings and other implied counters; 1 if left out'),
    author: z.string(),
    policy: document<SharedPolicy | TenantPolicy>()
      .nullable()
      .describe('The shared part or one tenant; null removes it'),
  }),
  PricesUpdated: z.object({
    author: z.string(),
    source: z.string(),
    date: z.string(),
    providers: z
      .array(document<ListedProvider>())
      .describe('Entries that the log did not have. Many take several events'),
  }),
  KeyCreated: z.object({
    key_id: z.string(),
    hash: z.string(),
    role,
    pin: attributes.optional(),
    name: z.string().optional(),
    expires_at_ms: z.int().optional(),
    author: z.string(),
  }),
  KeyRevoked: z.object({ key_id: z.string(), author: z.string() }),
  Granted: z.object({
    ...written,
    ...authored,
    grant_id: z.string(),
    rule_id: z.string(),
    scope: labels,
    resource: z.string(),
    amount: z.string(),
    level: z.string().describe("The counter's used and held when the grant was made"),
    expires_at_ms: z.int().optional(),
  }),
  GrantExpired: z.object({
    grant_id: z.string(),
    spent: z.string().describe('The part that stays'),
    spent_to: z.string().describe('The level up to which spend is now set against expired grants'),
  }),
  Halted: z.object({
    ...written,
    ...authored,
    halt_id: z.string(),
    match: document<Match>(),
    scope: labels.optional().describe('Exact values that must hold too, for a halt set by a rule'),
    rule_id: z.string().optional(),
  }),
  HaltLifted: z.object({ halt_id: z.string(), author: z.string() }),
  MonthClosed: z.object({
    month: z.string().describe('YYYY-MM, in UTC'),
    author: z.string(),
    position: z.int().describe('The statements and the digest are of the log up to here'),
    digest: z.string().describe("SHA-256 of the events' lines in an export that has no key hashes"),
    first_position: z.int().describe('No earlier event is in the statements'),
    statements_digest: z.string(),
    providers: labels.optional().describe('The name in the statements of each provider that an event spells otherwise'),
    cost: z.string().describe('The sum of the statements'),
  }),
  Attested: z.object({
    fingerprint: z.string(),
    author: z.string(),
    evidence: z.string(),
    cost: z.string().describe('The sum of the adjustments that follow'),
    lost_position: z.int().nullable().describe('How far the log had been seen to reach, if anyone knew'),
    epoch: z.int().describe("What earlier epochs had at this event's position and after it is given up"),
  }),
};

export type EventType = keyof typeof eventData;
export type EventData<Type extends EventType> = z.infer<(typeof eventData)[Type]>;

/** What happened, before it is placed in a stream. */
export type Fact = { [Type in EventType]: { type: Type; data: EventData<Type> } }[EventType];

/** `version` counts from 1 within a tenant's stream, which is named by `operationId`. */
export type NewEvent = Fact & { tenantId: string; operationId: string; version: number; timeMs: number };
export type StoredEvent = NewEvent & { position: number };

/** Stands for a key's hash in a copy of the log that has none. No secret has it, so the key is listed and opens nothing. */
export const lostHash = (keyId: string): string => `lost:${keyId}`;

export const publishedEvent = z.object({
  position: z.int(),
  type: z.string(),
  tenant_id: z.string().nullable(),
  operation_id: z.string().nullable(),
  time: z.string(),
  schema_version: z.int(),
  data: z.record(z.string(), z.unknown()),
});
export type PublishedEvent = z.infer<typeof publishedEvent>;

/** An answer takes no more events once it has this many bytes of them. */
export const MAX_LIST_BYTES = 8 << 20;

export const eventList = z.object({
  events: z.array(publishedEvent),
  next: z.int().describe('The log has been read up to here: send it as after to read on'),
  more: z.boolean().describe('The page ended before the log did'),
});
export type EventList = z.infer<typeof eventList>;

/** An event as readers of the API see it. */
export function publish({ position, type, tenantId, operationId, timeMs, data }: StoredEvent): PublishedEvent {
  return {
    position,
    type,
    tenant_id: tenantId === PLATFORM ? null : tenantId,
    operation_id: operationId.startsWith(SEPARATOR) ? null : operationId,
    time: new Date(timeMs).toISOString(),
    schema_version: SCHEMA_VERSION,
    data: type === 'KeyCreated' ? { ...data, hash: undefined } : data,
  };
}
