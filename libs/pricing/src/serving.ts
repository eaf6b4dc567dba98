import { type Serving, SERVING_NAMES } from '#contracts/price';

export interface Setting {
  readonly name: keyof Serving;
  readonly value: string;
}

/** Providers' words for a call that is served in the usual way, at the usual price. */
const STANDARD = new Set([
  'default',
  'standard',
  'standard_only',
  'auto',
  'on_demand',
  'unspecified',
  'global',
  'not_available',
]);

export const isStandard = (value: string | undefined): boolean =>
  value === undefined || STANDARD.has(value.toLowerCase());

/** The tier, speed and region that need a price of their own. */
export const unusualSettings = (serving: Serving): Setting[] =>
  SERVING_NAMES.flatMap((name) => (isStandard(serving[name]) ? [] : [{ name, value: serving[name]!.toLowerCase() }]));
