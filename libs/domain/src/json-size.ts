/** About how many characters a value has as JSON. It is several times quicker than writing the JSON. */
export function jsonSize(value: unknown): number {
  if (typeof value === 'string') return value.length + 2;
  if (typeof value !== 'object' || value === null) return 8;
  let size = 2;
  if (Array.isArray(value)) {
    for (const item of value) size += jsonSize(item) + 1;
    return size;
  }
  for (const name in value) {
    const field = (value as Record<string, unknown>)[name];
    if (field !== undefined) size += name.length + 4 + jsonSize(field);
  }
  return size;
}
