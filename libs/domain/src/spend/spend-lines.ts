import type { Attributes } from '#contracts/attributes';
import type { Outcome } from '#contracts/commands';
import type { Charge, EventType, Line, NewEvent, Standing } from '#contracts/events';
import type { Usage } from '#contracts/usage';
import { withProviderId } from '../policy/provider-id.js';
import { amountOf } from '../amounts.js';

/** One entry in the books. A line with `sign` -1 reverses an earlier, otherwise identical line. */
export interface SpendLine {
  readonly sign: 1 | -1;
  /** When the attempt was admitted, or the usage happened. */
  readonly timeMs: number;
  readonly attributes: Attributes;
  readonly usage: Usage;
  /** Undefined for usage with no reservation, and for an adjustment. */
  readonly attemptId: string | undefined;
  /** Undefined for an adjustment. */
  readonly outcome: Outcome | undefined;
  /** How it was priced. Undefined for an adjustment. */
  readonly pricing?: Line;
  readonly estimated: boolean;
  readonly unpriced: boolean;
  /** How many unpriced charges the line stands for, if not one. */
  readonly charges?: number;
  /** Any attempt but the first. */
  readonly retry: boolean;
  readonly requests: 0 | 1;
  readonly attempts: 0 | 1;
}

/** Whether a line is unpriced for its tokens, and not only for a fee or a tier. */
export const lacksTokenPrice = ({ unpriced, no_price_for }: Line): boolean => unpriced === true && !no_price_for;

export const unpricedTokens = ({ unpriced, pricing, usage }: SpendLine): bigint =>
  (pricing ? lacksTokenPrice(pricing) : unpriced) ? amountOf(usage, 'tokens') : 0n;

export const FIRST_ATTEMPT = '1';

/** The only types that can have spend lines. */
export const SPEND_EVENT_TYPES: readonly EventType[] = ['AttemptCharged', 'Released', 'UsageRecorded', 'Adjusted'];

function chargeLines(sign: 1 | -1, charge: Charge, own: Attributes, timeMs: number, attemptId?: string): SpendLine[] {
  const retry = attemptId !== undefined && attemptId !== FIRST_ATTEMPT;
  return charge.lines.map((pricing, index) => ({
    sign,
    timeMs,
    attributes: index === 0 ? own : { ...own, model: pricing.model, provider: pricing.provider },
    usage: pricing.usage ?? charge.usage,
    attemptId,
    outcome: charge.outcome,
    pricing,
    estimated: charge.estimated === true,
    unpriced: pricing.unpriced === true,
    retry,
    requests: index === 0 && !retry ? 1 : 0,
    attempts: index === 0 ? 1 : 0,
  }));
}

function reversal(was: Standing | undefined, attributes: Attributes, timeMs: number, attemptId: string): SpendLine[] {
  return was?.charge ? chargeLines(-1, was.charge, was.attributes ?? attributes, timeMs, attemptId) : [];
}

function underProviderId(line: SpendLine): SpendLine {
  const attributes = withProviderId(line.attributes);
  return attributes === line.attributes ? line : { ...line, attributes };
}

/** What an event does to the books. Counters, rollups, statements and verification all start from here. */
export const spendLines = (event: NewEvent): SpendLine[] => linesAsStored(event).map(underProviderId);

/** With each provider as the event spells it. */
export function linesAsStored(event: NewEvent): SpendLine[] {
  switch (event.type) {
    case 'AttemptCharged': {
      const { was, attributes, admitted_at_ms: timeMs, attempt_id: attemptId } = event.data;
      const lines = chargeLines(1, event.data, attributes, timeMs, attemptId);
      return was?.charge ? [...reversal(was, attributes, timeMs, attemptId), ...lines] : lines;
    }
    case 'Released':
      return (event.data.freed ?? []).flatMap((was) =>
        reversal(was, event.data.attributes, was.admitted_at_ms, was.attempt_id),
      );
    case 'UsageRecorded':
      return chargeLines(1, event.data, event.data.attributes, event.data.used_at_ms);
    case 'Adjusted': {
      const { used_at_ms: timeMs, attributes, usage, priced } = event.data;
      const none = {
        attemptId: undefined,
        outcome: undefined,
        estimated: false,
        unpriced: false,
        retry: false,
      };
      const line: SpendLine = { sign: 1, timeMs, attributes, usage, ...none, requests: 0, attempts: 0 };
      if (!priced) return [line];
      // Reverses the tokens as unpriced and adds them again as priced, so only the unpriced counts change.
      const tokens = { ...line, usage: { input_tokens: priced.tokens } };
      return [line, { ...tokens, sign: -1, unpriced: true, charges: priced.charges }, tokens];
    }
    default:
      return [];
  }
}
