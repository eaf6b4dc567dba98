import { providerId } from '#domain/policy/provider-id';
import { DAY_MS, fixedPeriod } from '#domain/limits/window';
import { label, type Recogniser, start } from './bill-cells.js';
import type { BillEntry } from './bill-entry.js';
import { classIn, modelIn } from './model-names.js';
import type { Row } from '#tabular/row';
import { monthOf } from '../utc-calendar.js';

const MODEL_SERVICE = /bedrock|openai|anthropic|claude|gemini|foundry/i;
const CLOUDS: readonly [RegExp, string][] = [
  [/^microsoft/i, 'azure'],
  [/^(?:amazon|aws)/i, 'aws'],
  [/^(?:google|gcp)/i, 'google'],
  [/^openai/i, 'openai'],
  [/^anthropic/i, 'anthropic'],
];

/** A charge from before its billing period adds to an earlier bill, whether or not it is marked as a correction. */
function correctedIn(row: Row, timeMs: number): string | undefined {
  const billingMs = row.time('BillingPeriodStart');
  const isMarked = row.text('ChargeClass')?.toLowerCase() === 'correction';
  if (billingMs === undefined && isMarked)
    throw row.fault('BillingPeriodStart', 'is needed to tell one correction from another');
  return billingMs !== undefined && (isMarked || timeMs < billingMs) ? monthOf(billingMs) : undefined;
}

/** A billing period in another time zone has only some hours of its first and last UTC day. */
function billedPartOfDay(row: Row, timeMs: number): BillEntry['span'] {
  const { startMs, endMs } = fixedPeriod(timeMs, DAY_MS);
  const [fromMs = startMs, toMs = Infinity] = [row.time('BillingPeriodStart'), row.time('BillingPeriodEnd')];
  return [Math.max(startMs, fromMs), toMs > timeMs ? Math.min(endMs, toMs) : endMs];
}

export const focus: Recogniser = (header) => {
  if (!header.has('BilledCost', 'ChargePeriodStart')) return undefined;
  const providerColumn = header.find('ServiceProviderName', 'ProviderName');
  const isOwn = header.has('x_Model', 'x_AdjustedCost');
  const format = isOwn ? 'earmark-focus' : 'focus';
  return (row) => {
    row.requireDollars('BillingCurrency');
    const [service = '', description = ''] = [row.text('ServiceName'), row.text('ChargeDescription')];
    const stated = label(row, 'x_Model');
    const category = row.text('ChargeCategory')?.toLowerCase() ?? 'usage';
    const name = label(row, providerColumn);
    const serves = MODEL_SERVICE.test(`${service} ${name ?? ''}`) || (isOwn && name !== 'Unknown');
    const isAi = serves || /^AI\b/i.test(row.text('ServiceCategory') ?? 'AI');
    const model = stated ?? (isAi ? modelIn(`${description} ; ${service} ; ${row.text('SkuId') ?? ''}`) : undefined);
    const counts = category === 'usage' || (category === 'adjustment' && stated !== undefined);
    // The category also holds the machines and disks of machine learning services.
    const isForModel = model !== undefined || serves || (isAi && /\btokens?\b/i.test(description));
    if (!counts || !isForModel) return { format, timeMs: start(row, 'ChargePeriodStart'), skipped: true };
    const timeMs = start(row, 'ChargePeriodStart', 'ChargePeriodEnd');
    return {
      format,
      provider: name && (CLOUDS.find(([names]) => names.test(name))?.[1] ?? providerId(name)),
      timeMs,
      span: billedPartOfDay(row, timeMs),
      correctedIn: correctedIn(row, timeMs),
      model,
      tokenClass: classIn(description),
      cost: row.amount('BilledCost') ?? row.missing('BilledCost'),
    };
  };
};
