import { Ajv2020 } from 'ajv/dist/2020.js';
import * as fc from 'fast-check';
import pino from 'pino';
import { expect, test } from 'vitest';
import { verify } from '#ledger/verify/verify';
import { acme, fakeClock, testNode } from '../support/node.js';
import { budget } from '../support/scene.js';
import { inputs, oddText, rarely } from './inputs.js';

// A longer search: FUZZ_SEED=7 FUZZ_RUNS=500 npx vitest run test/openapi
const seed = Number(process.env.FUZZ_SEED ?? 1);
const numRuns = Number(process.env.FUZZ_RUNS ?? 15);

const POLICY = acme([budget(10 ** 12)]);
/** A failure inside a batch or a background job has no status of its own, but is logged. */
const logged = [];
const logger = pino({ level: 'error' }, { write: (line) => logged.push(line) });
const node = await testNode({ clock: fakeClock(), policy: POLICY, logger });
const { body: document } = await node.get('/openapi.json');
const ROUTES = Object.entries(document.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => ({ ...operation, path, method: method.toUpperCase() })),
);

const ajv = new Ajv2020({ strict: false, validateFormats: false }).addSchema(document, 'api');

/** A key of each role, bound to no tenant and to one, where the role allows that. */
async function makeKeys() {
  const { role } = document.paths['/v1/keys'].post.requestBody.content['application/json'].schema.properties;
  const bindings = [{}, { tenant_id: 'acme' }, { tenant_id: 'acme', pin: { user_id: '1' } }];
  const made = role.enum.flatMap((name) =>
    bindings.map((binding) => node.post('/v1/keys', { role: name, ...binding })),
  );
  return (await Promise.all(made)).filter(({ status }) => status === 201).map(({ body }) => body);
}
const keys = await makeKeys();

const seen = new Map();
const succeeded = new Set();

const HEADERS = ['content-type', 'content-encoding', 'accept', 'if-match', 'traceparent', 'ce-id', 'ce-specversion'];
const HEADER_VALUES = ['', '*', '"1"', '%', 'gzip', '1.0', 'text/csv', 'application/cloudevents-batch+json', ';;='];
const FILES = [
  '',
  '{',
  '\0',
  'a: [',
  'a: &a [*a]',
  'date,model,cost\n2020-01-01,gpt-5,1\n',
  'date,cost\n"',
  '{"data":[{}]}',
];

function requestsTo({ path, method, parameters, requestBody, 'x-roles': roles = [] }, oddEvery?) {
  const valueOf = inputs(seen, oddEvery);
  const parametersIn = (place) => {
    const own = parameters.filter((parameter) => parameter.in === place);
    const properties = Object.fromEntries(
      own.filter(({ explode }) => !explode).map(({ name, schema }) => [name, schema]),
    );
    const required = own.filter((parameter) => parameter.required).map(({ name }) => name);
    return valueOf({ ...own.find(({ explode }) => explode)?.schema, type: 'object', properties, required });
  };
  const encoded = (value) =>
    encodeURIComponent((typeof value === 'string' ? value : `${JSON.stringify(value)}`).toWellFormed());
  const urlOf = ([inPath, query]) => {
    const pairs = Object.entries(query ?? {}).flatMap(([name, given]) =>
      [given ?? []].flat().map((value) => `${encoded(name)}=${encoded(value)}`),
    );
    // A URL resolves "." and "..", and would then name another route.
    return `${path.replace(/\{(\w+)\}/g, (_, name) => encoded(inPath?.[name]).replace(/^\.*$/, 'x'))}?${pairs.join('&')}`;
  };
  const schema = requestBody?.content['application/json']?.schema;
  const file = fc.oneof(fc.constantFrom(...FILES), oddText);
  const json = schema && valueOf(schema).map((value) => JSON.stringify(value));
  const allowed = keys.filter(({ role }) => roles.includes(role));
  const anyKey = fc.constantFrom(...keys.map(({ key }) => key), 'unknown');
  return fc.record({
    url: fc.tuple(parametersIn('path'), parametersIn('query')).map(urlOf),
    key: allowed.length > 0 ? rarely(fc.constantFrom(...allowed.map(({ key }) => key)), anyKey, 8) : anyKey,
    body: method === 'GET' ? fc.constant() : !json ? file : oddEvery ? rarely(json, file, oddEvery) : json,
    headers: fc.dictionary(fc.constantFrom(...HEADERS), fc.constantFrom(...HEADER_VALUES), {
      maxKeys: oddEvery ? 1 : 0,
    }),
  });
}

async function check(route, { url, key, body, headers }) {
  const { path, method, responses } = route;
  const response = await fetch(node.url + url, {
    method,
    body,
    headers: { ...headers, authorization: `Bearer ${key}` },
  });
  const [{ status }, text] = [response, await response.text()];
  const [type] = response.headers.get('content-type')?.split(';') ?? [];
  const context = `${method} ${url} ${JSON.stringify(headers)} ${body}\n=> ${status} ${type} ${text.slice(0, 1000)}`;
  expect(logged.splice(0), context).toEqual([]);
  expect(status, context).not.toBe(500);
  const documented = status < 400 ? status : 'default';
  expect(responses, context).toHaveProperty([documented]);
  const { content } = responses[documented];
  if (content) expect(content, context).toHaveProperty([type]);
  if (status < 400) succeeded.add(route);
  if (!content?.[type].schema) return;
  const steps = ['paths', path, method.toLowerCase(), 'responses', documented, 'content', type, 'schema'];
  const validate = ajv.getSchema(
    `api#/${steps.map((step) => encodeURIComponent(`${step}`.replaceAll('/', '~1'))).join('/')}`,
  );
  const answer = JSON.parse(text);
  expect(validate(null), 'the schema must be able to refuse').toBe(false);
  expect(validate(answer) ? [] : validate.errors, context).toEqual([]);
  for (const [name, value] of Object.entries(answer))
    if (status === 201 && name.endsWith('_id')) seen.set(name, [...(seen.get(name) ?? []), value]);
}

// Writes come first, so that there is something to read, and removals last.
const ORDER = ['POST', 'PUT', 'GET', 'DELETE'];

test.each(ROUTES.toSorted((a, b) => ORDER.indexOf(a.method) - ORDER.indexOf(b.method)))(
  '$method $path answers any input as the document says',
  { timeout: 3000 * numRuns },
  async (route) => {
    await node.setPolicy(POLICY);
    // Some operations are open, and some ids are still free.
    const ids = ['a', 'b', 'c', 'd', 'e', 'f'].map((letter) => letter + ROUTES.indexOf(route));
    for (const id of ids.slice(2)) await node.reserve(1, { operation_id: id, envelope: id === ids[2] });
    seen.set('operation_id', ids).set('parent', [ids[2]]);
    for (const oddEvery of [undefined, 8])
      for (const request of await fc.sample(requestsTo(route, oddEvery), { seed, numRuns }))
        await check(route, request);
  },
);

test('most routes were sent something that they took, and the books still agree with the log', async () => {
  const never = ROUTES.filter((route) => !succeeded.has(route)).map(({ method, path }) => `${method} ${path}`);
  expect(never.length, never.join(', ')).toBeLessThan(ROUTES.length / 10);
  expect((await verify(node.ledger)).findings).toEqual([]);
});
