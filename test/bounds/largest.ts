/** The longest text that a value may be, in characters of four bytes. Each seed gives another. */
export const longText = (seed) => `${seed}`.padEnd(8, '-') + '𠜎'.repeat(248);

export const named = (count, prefix, valueOf) =>
  Object.fromEntries(Array.from({ length: count }, (_, index) => [`${prefix}${index}`, valueOf(index)]));

export const longDimensions = (prefix = 'd') => named(32, prefix, longText);

export const usageEvent = (id, data) => ({ specversion: '1.0', id: `${id}`, source: 'test', type: 'usage', data });

/** About 58 kB in the log. */
export const largestUsage = (id) =>
  usageEvent(id, { usage: { cost: 1 }, dimensions: longDimensions(), metadata: { note: '語'.repeat(8150) } });
