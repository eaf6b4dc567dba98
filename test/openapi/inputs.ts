import * as fc from 'fast-check';

/** Values that mean something to Earmark, by the name of their field. A schema alone would rarely lead to them. */
const MEANINGFUL = {
  tenant_id: ['acme'],
  rule_id: ['cap'],
  model: ['gpt-5', 'claude-sonnet-4-5', 'unheard-of'],
  month: ['2020-01', '2026-12', '2027-01'],
  file: ['main.js'],
  from: ['2020-01-01', '2027-01-01'],
  to: ['2027-01-15', '2027-02-01'],
  timezone: ['UTC', 'Asia/Kathmandu'],
  group_by: ['model', 'tenant_id,user_id', 'operation_id'],
  window: ['day', 'month', 'lifetime', '1m', 'rolling 1h'],
  resource: ['cost', 'tokens', 'requests', 'gpu_ms'],
  as_of: ['1', '2027-01-01'],
  provider_usage: [{ model: 'gpt-5', usage: { prompt_tokens: 10, completion_tokens: 2 } }],
};
/** Fields that make a request wait, and are kept from doing so. */
const BRIEF = { wait_ms: [0, 1], min_position: ['0', '1', 'x'] };

const KEYS = ['cost', 'input_tokens', 'output_tokens', 'gpu_ms', 'model', 'user_id', 'acme'];
const TEXTS = ['1', '2', '0.25', 'true', 'acme', 'é/"%\\𠜎', "'; --", '=1+1', '*'];
const ODD_TEXTS = ['', ' ', '\0', '\x1f', '\ud800', '..', '__proto__', 'constructor', '-1', '1e400', 'x'.repeat(300)];
const ODD_TIMES = ['0000-01-01', '1969-12-31T23:59:59Z', '9999-12-31', '9999-12-31T23:59:59-23:59', '2027-02-30'];
const ODD_NUMBERS = [-1, -0, 0.5, 2 ** 31, 10 ** 15, 2 ** 53 - 1, 2 ** 53, 1e308, -1e308, 5e-324];

export const oddText = fc.oneof(
  fc.constantFrom(...ODD_TEXTS, ...ODD_TIMES, ...ODD_NUMBERS.map(String)),
  fc.string({ unit: 'binary', maxLength: 8 }),
);
const odd = fc.oneof(
  oddText,
  fc.constantFrom(null, true, [], {}, [[]], [null], { toString: 1 }, ...ODD_NUMBERS),
  fc.jsonValue({ maxDepth: 2 }),
);

/** The second, one time in `times`. */
export const rarely = (usual, rare, times) =>
  fc.oneof({ arbitrary: usual, weight: times - 1 }, { arbitrary: rare, weight: 1 });

function textOf({ format, pattern }) {
  if (format === 'date')
    return rarely(fc.constantFrom('2020-01-01', '2027-01-15'), fc.constantFrom('0000-01-01', '9999-12-31'), 8);
  if (format === 'date-time') return fc.constantFrom('2027-01-15T11:00:00Z', '2027-01-16T00:00:00+05:30', ...ODD_TIMES);
  const fitting = TEXTS.filter((text) => new RegExp(pattern ?? '', 'u').test(text));
  return fitting.length > 0 ? fc.constantFrom(...fitting) : fc.stringMatching(new RegExp(pattern, 'u'));
}

function numberOf({ minimum = -1e15, exclusiveMinimum = -Infinity, maximum = 1e15 }) {
  const near = [0, 1, 2, 100, 60_000].filter(
    (value) => value >= minimum && value > exclusiveMinimum && value <= maximum,
  );
  return rarely(fc.constantFrom(...near, Math.max(minimum, 1)), fc.constantFrom(minimum, maximum), 6);
}

/**
 * Makes values from JSON Schemas. With `oddEvery`, one value in so many is replaced by something that should not be
 * there. `seen` has the values that answers gave, by field, so that ids can be sent back.
 */
export function inputs(seen: Map<string, string[]>, oddEvery?: number) {
  const objectOf = ({ properties = {}, required = [], additionalProperties, propertyNames }) => {
    const fields = Object.entries(properties).map(([name, schema]) => {
      const value = valueOf(schema, name);
      const isUsual = name === 'tenant_id' || name === 'usage';
      return [
        name,
        required.includes(name) ? value : isUsual ? rarely(value, fc.constant(), 4) : rarely(fc.constant(), value, 5),
      ];
    });
    const keys = fc.constantFrom(...(propertyNames?.enum ?? KEYS));
    const others = additionalProperties
      ? fc.dictionary(oddEvery ? rarely(keys, oddText, oddEvery) : keys, valueOf(additionalProperties), { maxKeys: 2 })
      : fc.constant({});
    return fc.tuple(others, fc.record(Object.fromEntries(fields))).map(([rest, own]) => ({ ...rest, ...own }));
  };

  const fittingOf = (schema) => {
    const choices =
      schema.anyOf ?? schema.oneOf ?? (Array.isArray(schema.type) && schema.type.map((type) => ({ type })));
    if (choices) return fc.oneof(...choices.map((choice) => fittingOf(choice)));
    if ('const' in schema || schema.enum) return fc.constantFrom(...(schema.enum ?? [schema.const]));
    switch (schema.type) {
      case 'object':
        return objectOf(schema);
      case 'array':
        return fc.array(valueOf(schema.items ?? {}), {
          minLength: schema.minItems,
          maxLength: (schema.minItems ?? 0) + 2,
        });
      case 'string':
        return textOf(schema);
      case 'integer':
      case 'number':
        return numberOf(schema);
      case 'boolean':
        return fc.boolean();
      case 'null':
        return fc.constant(null);
      default:
        return fc.jsonValue({ maxDepth: 2 });
    }
  };

  const valueOf = (schema, name = '') => {
    if (name in BRIEF) return fc.constantFrom(...BRIEF[name]);
    const known = schema.enum || schema.type === 'integer' ? [] : (MEANINGFUL[name] ?? seen.get(name) ?? []);
    const fitting = fittingOf(schema);
    const usual = known.length > 0 ? rarely(fc.constantFrom(...known), fitting, 6) : fitting;
    return oddEvery ? rarely(usual, odd, oddEvery) : usual;
  };
  return valueOf;
}
