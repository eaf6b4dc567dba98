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
