import type { Attributes, Match } from '#contracts/attributes';
import { ALIASES, lettersOf, providerId } from './provider-id.js';

export type Matcher = (tenantId: string, attributes: Attributes) => boolean;

/** Only `*` is special. Each literal part is searched for once, so no pattern can backtrack. */
function compilePattern(pattern: string): (value: string) => boolean {
  const [first = '', ...middle] = pattern.split('*');
  const last = middle.pop() ?? '';
  return (value) => {
    if (!value.startsWith(first)) return false;
    let from = first.length;
    for (const part of middle) {
      const found = value.indexOf(part, from);
      if (found < 0) return false;
      from = found + part.length;
    }
    return value.length - from >= last.length && value.endsWith(last);
  };
}

export function compilePatterns(patterns: readonly string[]): (value: string) => boolean {
  const exact = new Set(patterns.filter((pattern) => !pattern.includes('*')));
  const wild = patterns.filter((pattern) => pattern.includes('*')).map(compilePattern);
  return (value) => exact.has(value) || wild.some((test) => test(value));
}

/** An attribute's value for matching rules, with provider aliases resolved. */
export function attributeOf(name: string, tenantId: string, attributes: Attributes): string | undefined {
  if (name === 'provider') return attributes.provider && providerId(attributes.provider);
  return name === 'tenant_id' ? tenantId : attributes[name];
}

/** A pattern that fits one of a provider's names, as `bedrock*` does, fits the provider under all of them. */
function providerMatcher(patterns: readonly string[]): Matcher {
  const fitsAlias = compilePatterns(patterns.filter((pattern) => pattern.includes('*')).map(lettersOf));
  const byAlias = [...ALIASES].filter(([, aliases]) => aliases.some(fitsAlias)).map(([id]) => id);
  const test = compilePatterns([...patterns.map(providerId), ...byAlias]);
  return (_, { provider }) => provider !== undefined && test(providerId(provider));
}

function matcher(name: string, patterns: readonly string[]): Matcher {
  if (name === 'provider') return providerMatcher(patterns);
  const test = compilePatterns(patterns);
  return (tenantId, attributes) => {
    const value = attributeOf(name, tenantId, attributes);
    return value !== undefined && test(value);
  };
}

const matchesAll: Matcher = () => true;

/** An absent attribute matches nothing, not even `*`. */
export function compileMatch(match: Match = {}): Matcher {
  const tests = Object.entries(match).map(([name, patterns]) => matcher(name, [patterns].flat()));
  if (tests.length === 0) return matchesAll;
  return (tenantId, attributes) => {
    for (const test of tests) if (!test(tenantId, attributes)) return false;
    return true;
  };
}
