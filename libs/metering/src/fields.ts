/** A JSON object from a caller or a provider, of which nothing can be assumed. */
export type Fields = Readonly<Record<string, unknown>>;

/** The names that lead to a field, from the top of a body. */
export type FieldPath = readonly string[];

const NO_FIELDS: Fields = {};

export const isFields = (value: unknown): value is Fields =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

export const fieldsOf = (value: unknown): Fields => (isFields(value) ? value : NO_FIELDS);

export const listOf = (value: unknown): Fields[] => (Array.isArray(value) ? value.filter(isFields) : []);

export const textOf = (value: unknown): string | undefined =>
  typeof value === 'string' && value !== '' ? value : undefined;

export const valueAt = (fields: Fields, path: FieldPath): unknown =>
  path.reduce<unknown>((value, name) => fieldsOf(value)[name], fields);

/** A count above zero. Forms, headers and Google's JSON write numbers as text. */
export function countOf(value: unknown): number | undefined {
  const count = typeof value === 'number' || typeof value === 'string' ? Math.ceil(Number(value)) : 0;
  return count > 0 ? count : undefined;
}

/** Undefined if the text is not JSON. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
