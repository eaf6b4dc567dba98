import type { AdjustBody, Adjustment } from '#contracts/finance';
import { Fault, invalid } from '#contracts/problem';
import type { Usage } from '#contracts/usage';
import { authorOf, type Caller } from '#domain/policy/caller';
import { type CommandOf, privateStream } from '#domain/operation/command';
import { withProvider } from '#domain/operation/quote';
import { DAY_MS } from '#domain/limits/window';
import type { Ledger } from '#ledger/ledger';
import { readEvents } from '#postgres/read-events';
import { dayOf, timeWithin } from '../utc-calendar.js';

export interface Posting {
  readonly tenantId: string;
  readonly body: Omit<CommandOf<'adjust'>['body'], 'author'>;
}

const BATCH_SIZE = 1000;

async function post(ledger: Ledger, caller: Caller, { tenantId, body }: Posting): Promise<Adjustment> {
  const operationId = privateStream('adjust', body.adjustment_id);
  const authored = { ...body, author: authorOf(caller) };
  const result = await ledger.submit({ name: 'adjust', tenantId, operationId, caller, body: authored });
  if (result.kind === 'fault') throw result.body;
  return { adjustment_id: body.adjustment_id, position: result.body.position ?? 0, replayed: result.replayed };
}

/** Returns the last position written, or 0. No write is in flight when it returns or throws. */
export async function postAll(ledger: Ledger, caller: Caller, postings: readonly Posting[]): Promise<number> {
  let position = 0;
  for (let from = 0; from < postings.length; from += BATCH_SIZE) {
    const sent = postings.slice(from, from + BATCH_SIZE).map((posting) => post(ledger, caller, posting));
    await Promise.allSettled(sent);
    position = Math.max(position, ...(await Promise.all(sent)).map((posted) => posted.position));
  }
  return position;
}

async function postOwn(ledger: Ledger, caller: Caller, body: AdjustBody): Promise<Adjustment> {
  const { adjustment_id: id, tenant_id: tenantId, time, reason } = body;
  const nowMs = Math.floor(ledger.log.clock());
  // A repeat must have the same content, though the clock has moved or the price list has changed.
  const stream = { tenantId, operationId: privateStream('adjust', id) };
  const [first] = (await readEvents(ledger.database, { ...stream, after: 0, to: Number.MAX_SAFE_INTEGER })).events;
  const earlier = first?.type === 'Adjusted' ? first.data : undefined;
  const isDay = time?.length === 10;
  let usedAtMs = time === undefined ? nowMs : isDay ? timeWithin(time, nowMs) : Date.parse(time);
  if (earlier && (time === undefined || (isDay && dayOf(earlier.used_at_ms) === time))) usedAtMs = earlier.used_at_ms;
  if (usedAtMs < 0 || usedAtMs > nowMs + DAY_MS)
    throw invalid({ field: 'time', message: 'must be after 1970 and at most a day ahead' });
  const named = { ...body.subject, ...body.dimensions };
  const attributes = earlier
    ? { provider: earlier.attributes.provider, ...named }
    : withProvider(named, ledger.log.control.prices, usedAtMs);
  const usage = body.usage as Usage;
  return post(ledger, caller, {
    tenantId,
    body: {
      adjustment_id: id,
      kind: 'manual',
      attributes,
      usage,
      used_at_ms: usedAtMs,
      moves_budgets: body.moves_budgets,
      reason,
    },
  });
}

/** Posts a manual adjustment. A duplicate that races the original can conflict with it, so it is retried once. */
export function adjust(ledger: Ledger, caller: Caller, body: AdjustBody): Promise<Adjustment> {
  return postOwn(ledger, caller, body).catch((error: unknown) => {
    if (error instanceof Fault && error.code === 'conflict') return postOwn(ledger, caller, body);
    throw error;
  });
}
