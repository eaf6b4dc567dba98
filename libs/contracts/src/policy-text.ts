import { scan } from 'secure-json-parse';
import { type Document, isMap, isNode, isScalar, isSeq, type Scalar, visit } from 'yaml';
import type { z } from 'zod';
import { isObject } from './json.js';
import { Fault, faultOf, fieldErrors, FIRST_ERROR, invalid } from './problem.js';
import { MAX_YAML_TOKENS, parseYaml } from './yaml-document.js';

/** Where the deepest part of the path that exists is written. */
function offsetOf(document: Document, path: readonly PropertyKey[]): number {
  for (let length = path.length; length > 0; length--) {
    const parent = length === 1 ? document.contents : document.getIn(path.slice(0, length - 1), true);
    const node = isMap(parent)
      ? parent.items.find(({ key }) => isScalar(key) && String(key.value) === String(path[length - 1]))?.key
      : document.getIn(path.slice(0, length), true);
    if (isNode(node) && node.range) return node.range[0];
  }
  return 0;
}

/** A double holds about 15 digits, and an amount may have 25; and a key such as 007 is a name, not seven. */
function keepSpelling(document: Document): void {
  visit(document, {
    Scalar(key, node) {
      const { source = '', value } = node;
      const tooPrecise = typeof value === 'number' && /^\d+(\.\d{1,12})?$/.test(source) && source.length > 15;
      if ((key === 'key' && source !== '<<' && typeof value !== 'string') || tooPrecise) node.value = source;
    },
  });
}

const mayWantText = (issue: z.core.$ZodIssue): boolean =>
  issue.code === 'invalid_union' || (issue.code === 'invalid_type' && issue.expected === 'string');

/** Where text is expected, `42`, `007` and `true` are that text. Returns whether there was any. */
function readAsText(document: Document, { issues }: z.ZodError): boolean {
  const scalars = issues
    .filter(mayWantText)
    .map(({ path }) => document.getIn(path, true))
    .flatMap((node) => (isSeq(node) ? node.items : [node]))
    .filter((node) => isScalar(node))
    .filter(({ value }) => typeof value === 'number' || typeof value === 'boolean');
  for (const scalar of scalars) scalar.value = scalar.source;
  return scalars.length > 0;
}

/** The parser's own search for these takes quadratic time, which thousands of tenants would feel. */
function repeatedKeys(document: Document): Scalar[] {
  const repeated: Scalar[] = [];
  visit(document, {
    Map(_, map) {
      const seen = new Set<unknown>();
      for (const { key } of map.items) if (isScalar(key) && seen.size === seen.add(key.source).size) repeated.push(key);
    },
  });
  return repeated;
}

/** What GET answers can be sent again as it is. */
const isAnswer = (value: unknown): value is { policy: unknown } =>
  isObject(value) && Object.keys(value).toSorted().join() === 'policy,policy_version';

/** A schema would drop a `__proto__` key without a word. Only a tenant can have that name. */
function refuseLostKeys(value: unknown): void {
  if (!isObject(value)) return;
  try {
    scan({ ...value, tenants: Object.values(value.tenants ?? {}) }, { constructorAction: 'ignore' });
  } catch {
    throw invalid({ field: '__proto__', message: 'can be the name of a tenant, and of nothing else' });
  }
}

const countStrings = (json: string): number => json.match(/"[^"\\]*(?:\\.[^"\\]*)*"/g)?.length ?? 0;

/** Many times quicker than the YAML parser. Undefined unless it is JSON with no key twice and no number that a double would round. */
function readPlainJson(text: string): unknown {
  try {
    const value: unknown = JSON.parse(text);
    if (/:\s*[\d.]{16}/.test(text) || countStrings(text) !== countStrings(JSON.stringify(value))) return undefined;
    return isAnswer(value) ? value.policy : value;
  } catch {
    return undefined;
  }
}

/** Says what was written, and the usual cause. */
function explain(document: Document, path: readonly PropertyKey[], message: string): string {
  const node = document.getIn(path, true);
  if (message.includes('known field')) {
    return /^\d/.test(String(path.at(-1)))
      ? `${message}: a comma ends the value before it, so write numbers like 1000 or 0.5`
      : message;
  }
  if (!isScalar(node)) return message.replace(/^Invalid option/, 'is required');
  if (node.value === null) return 'has no value; give one, or leave the field out';
  const written = String(node.source).slice(0, 80);
  const hint =
    message.includes('decimal') && /[^\d.-]/.test(written) ? ': leave out separators, symbols and units' : '';
  return `${message.replace(/^Invalid (?:input|option): /, '')} (found ${JSON.stringify(written)}${hint})`;
}

function valueOf(document: Document): unknown {
  const value: unknown = document.toJS({ maxAliasCount: 100_000 });
  // It refuses an alias that contains itself.
  JSON.stringify(value);
  refuseLostKeys(value);
  return value;
}

function readYaml<Schema extends z.ZodType>(schema: Schema, text: string, maxTokens: number): z.output<Schema> {
  const { document, at } = parseYaml(text, maxTokens);
  if (!isMap(document.contents))
    throw invalid(at(0, '', document.contents ? 'must be a map of fields, in YAML or JSON' : 'is empty'));
  keepSpelling(document);
  const repeated = repeatedKeys(document).slice(0, 10);
  if (repeated.length > 0)
    throw invalid(...repeated.map(({ range, source = '' }) => at(range?.[0] ?? 0, source, 'is given twice')));
  if (document.contents.items.length === 2 && document.has('policy_version') && document.has('policy'))
    document.contents = document.get('policy', true) as Document['contents'];

  let result = schema.safeParse(valueOf(document));
  if (!result.success && readAsText(document, result.error)) result = schema.safeParse(valueOf(document));
  if (result.success) return result.data;
  throw invalid(
    ...fieldErrors(result.error)
      .map(({ path, field, message }) => at(offsetOf(document, path), field, explain(document, path, message)))
      .toSorted((a, b) => (a.line ?? 0) - (b.line ?? 0)),
  );
}

/** The part of its bound that the YAML parser may spend on finding the lines of errors in JSON. */
const SHARE_FOR_LINES = 0.02;

/**
 * Reads a policy, or one tenant's part, from YAML or JSON. Throws a Fault with the line and field of each error.
 * A process that serves nobody else may lift the bound on the YAML parser's memory.
 */
export function readPolicyText<Schema extends z.ZodType>(
  schema: Schema,
  text: string,
  maxYamlTokens = MAX_YAML_TOKENS,
): z.output<Schema> {
  const json = readPlainJson(text);
  refuseLostKeys(json);
  const result = schema.safeParse(json, FIRST_ERROR);
  if (result.success) return result.data;
  const seeksOnlyLines = json !== undefined && !result.error.issues.some(mayWantText);
  try {
    return readYaml(schema, text, seeksOnlyLines ? maxYamlTokens * SHARE_FOR_LINES : maxYamlTokens);
  } catch (error) {
    // The library throws for aliases past its limit.
    if (!(error instanceof Fault)) throw invalid({ field: 'syntax', message: (error as Error).message });
    // JSON that is too long to find the lines in still has its fields named.
    if (error.code === 'body_too_large' && json !== undefined) throw faultOf(result.error);
    throw error;
  }
}
