import { Fault, invalid } from '#contracts/problem';
import { pinned } from '../policy/caller.js';
import { withProviderId } from '../policy/provider-id.js';
import { chargeOf, givesUsage, measure, providerIds } from './charge.js';
import type { CommandOf, Recording } from './command.js';
import { fingerprintOf } from './fingerprint.js';
import type { Draft } from './draft.js';

/** Usage dated further ahead than this would escape every window that is open now. */
const MAX_AHEAD_MS = 86_400_000;

function isRepeat({ stream }: Draft, fingerprint: string, field: string): boolean {
  if (!stream || stream.fingerprints.includes(fingerprint)) return stream !== undefined;
  throw new Fault('conflict', `${field}: is already recorded with other content`);
}

function recordUsage(draft: Draft, command: CommandOf<'usage'>): 'repeat' | 'done' {
  const { body, caller } = command;
  const { nowMs } = draft.situation;
  const { source, id, metadata, usedAtMs = nowMs } = body;
  const named = pinned(caller, Object.assign({}, body.subject, body.dimensions));
  const fingerprint = fingerprintOf(command);
  if (isRepeat(draft, fingerprint, 'id')) return 'repeat';
  if (!givesUsage(body)) throw invalid({ field: 'data.usage', message: 'is required, unless provider_usage is given' });
  if (usedAtMs < 0 || usedAtMs > nowMs + MAX_AHEAD_MS)
    throw invalid({ field: 'time', message: 'must be after 1970 and at most a day ahead' });
  const { priced, attributes } = measure(draft, body, named, usedAtMs);
  const charge = chargeOf(priced, body.outcome ?? 'complete', body.estimated === true);
  const ids = providerIds(body, priced.responseId);
  draft.emit({
    type: 'UsageRecorded',
    data: { source, id, attributes, used_at_ms: usedAtMs, ...charge, ...ids, metadata, fingerprint },
  });
  return 'done';
}

/** Writes the one event of a stream that has no reservation. */
export function record(draft: Draft, command: Recording): 'repeat' | 'done' {
  if (command.name === 'usage') return recordUsage(draft, command);
  if (command.name !== 'adjust') {
    if (draft.stream) return 'repeat';
    if (command.name === 'alert') draft.emit({ type: 'ThresholdCrossed', data: command.body });
    else draft.emit({ type: 'CapacityKept', data: command.body });
    return 'done';
  }
  const fingerprint = fingerprintOf(command);
  if (isRepeat(draft, fingerprint, 'adjustment_id')) return 'repeat';
  draft.emit({
    type: 'Adjusted',
    data: { ...command.body, attributes: withProviderId(command.body.attributes), fingerprint },
  });
  return 'done';
}
