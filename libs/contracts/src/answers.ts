import { z } from 'zod';
import { outcome } from './commands.js';
import { publishedEvent } from './events.js';
import { problem, reasonCode } from './problem.js';
import { recordedUsage } from './usage.js';

const labels = z.record(z.string(), z.string());

export const balance = z.object({
  rule_id: z.string(),
  kind: z.string(),
  scope: labels,
  resource: z.string(),
  limit: z.string(),
  used: z.string(),
  held: z.string(),
  remaining: z.string(),
  reset_at: z.string().nullable(),
  exhausts_at: z
    .string()
    .optional()
    .describe("When a budget or quota runs out at this window's pace, if before it resets"),
  rolling: z.string().optional().describe('The length of a rolling window, whose reset_at frees only its oldest part'),
  mode: z.literal('shadow').optional(),
});
export type Balance = z.infer<typeof balance>;

/** A refusal is also a problem document. */
export const decision = z.object({
  decision: z.enum(['ALLOW', 'DEGRADE', 'DEFER', 'DENY']),
  operation_id: z.string(),
  attempt_id: z.string().optional(),
  policy_version: z.int(),
  obligations: z.array(z.string()),
  ...balance.omit({ exhausts_at: true, rolling: true, mode: true }).partial().shape,
  requested: z.string().optional(),
  reserved: recordedUsage.optional(),
  bound: recordedUsage.optional(),
  dimensions: labels.optional(),
  expires_at: z.string().optional(),
  position: z.int().optional(),
  dry_run: z.boolean().optional(),
  warnings: z.array(z.string()).optional().describe('Rules whose soft limit or warning threshold is passed'),
  shadow: z
    .array(z.object({ rule_id: z.string(), reason_code: reasonCode }))
    .optional()
    .describe('What shadow rules would have refused'),
  unchecked: z.array(z.string()).optional().describe('Rules that were skipped because Redis was unreachable'),
  halt_id: z.string().optional(),
  ...problem.partial().shape,
});
export type Decision = z.infer<typeof decision>;

export const reservation = z.object({
  operation_id: z.string(),
  tenant_id: z.string(),
  status: z.enum(['open', 'settled', 'released', 'expired']),
  outcome: outcome.nullable(),
  reserved: recordedUsage,
  bound: recordedUsage.optional(),
  held: recordedUsage,
  charged: recordedUsage,
  estimated: z.boolean().describe('Whether any of what is charged is an estimate'),
  estimated_cost: z.string().optional(),
  unpriced: z.boolean().optional().describe('Whether anything charged has no price'),
  drawn: recordedUsage.optional().describe("What an envelope's children hold and have used"),
  parent: z.string().optional(),
  counters: z.array(z.object({ rule_id: z.string(), scope: labels })),
  expires_at: z.string(),
  position: z.int(),
});
export type Reservation = z.infer<typeof reservation>;

export const reservationDetail = reservation.extend({
  subject: labels,
  dimensions: labels,
  attempts: z.array(
    z.object({
      attempt_id: z.string(),
      status: z.enum(['open', 'charged', 'released']),
      dimensions: labels,
      admitted_at: z.string(),
      held: recordedUsage,
      charged: recordedUsage,
      outcome: outcome.nullable(),
      estimated: z.boolean(),
      provider_request_id: z.string().optional(),
      provider_response_id: z.string().optional(),
      lines: z.array(z.unknown()),
    }),
  ),
  events: z.array(publishedEvent),
  next: z.int().optional().describe('There are more events: ask again with this as after'),
});
export type ReservationDetail = z.infer<typeof reservationDetail>;

export const batchResult = z.object({
  status: z.int(),
  body: z.union([decision, reservation, problem, z.object({ wait_ms: z.int() })]),
  replayed: z.boolean().optional(),
});
