/** A user of acme's, of whom no other tenant may hear. */
export const SECRET = 'acmes-own-user';

const [SERVICE, READERS, FINANCE, ADMIN] = [['service'], ['reader', 'finance'], ['finance'], []];
const DAYS = { from: '2020-01-01', to: '2020-01-02' };
const usage = { cost: 1 };
const bill = {
  name: 'bill',
  format: 'table',
  rows: 0,
  rounding: 0,
  skipped_rows: 0,
  first_day: DAYS.from,
  last_day: DAYS.to,
  days: [],
  has_cost: true,
  has_tokens: false,
  providers: [],
  totals: [],
};

const open = { roles: 'public' };
const reading = (roles, query = {}) => ({
  roles,
  rival: 200,
  request: ({ tenant }) => ({ query: { ...tenant, ...query } }),
});
const sending = (roles, status, bodyOf) => ({ roles, status, request: (visit) => ({ body: bodyOf(visit) }) });
const onOperation = (status, body) => ({
  ...sending(SERVICE, status, ({ tenant }) => ({ ...tenant, ...body })),
  rival: 404,
});
const withParam = (roles, paramOf) => ({ roles, request: async (visit) => ({ param: await paramOf(visit) }) });
const haltOf = ({ id }) => ({ halt_id: id, match: { user_id: 'nobody' }, reason: 'test' });

/**
 * Who may call each route besides an admin, a request that suits it, and the status that they get (200 by default).
 * A route that can be about a tenant has `rival`: the status for another tenant's key that names no tenant.
 */
export const ROUTES = {
  'GET /': open,
  'GET /console/{file}': withParam('public', () => 'main.js'),
  'GET /healthz': open,
  'GET /readyz': open,
  'GET /metrics': open,
  'GET /openapi.json': open,
  'GET /policy.schema.json': open,
  'GET /events.schema.json': open,
  'GET /v1/prices': { roles: ADMIN, request: () => ({ query: { model: 'gpt-5' } }) },
  'POST /v1/prices': sending(ADMIN, 200, () => ({
    source: 'test',
    providers: [{ id: 'lab', models: [{ id: 'm', match: { equals: 'm' }, prices: { input_mtok: 1 } }] }],
  })),
  'GET /v1/me': { roles: [...READERS, ...SERVICE] },

  'POST /v1/reservations': {
    ...sending(SERVICE, 201, ({ id, tenant }) => ({ ...tenant, operation_id: `${id}-new`, estimate: usage })),
    rival: 201,
  },
  'POST /v1/reservations/{operation_id}/attempts': onOperation(201, { attempt_id: '2' }),
  'POST /v1/reservations/{operation_id}/charges': onOperation(200, { attempt_id: '1', usage }),
  'POST /v1/reservations/{operation_id}/settle': onOperation(200, { usage }),
  'POST /v1/reservations/{operation_id}/release': onOperation(200, {}),
  'POST /v1/reservations/{operation_id}/extend': onOperation(200, { ttl_ms: 3_600_000 }),
  'GET /v1/reservations/{operation_id}': { ...reading(SERVICE), rival: 404 },
  'POST /v1/batch': sending(SERVICE, 200, ({ id, tenant }) => ({
    commands: [{ ...tenant, command: 'release', operation_id: id }],
  })),
  'POST /v1/usage': {
    roles: SERVICE,
    rival: 200,
    request: ({ id, tenant }) => ({
      body: { specversion: '1.0', id, source: 'test', type: 'usage', data: { ...tenant, usage } },
      headers: { 'content-type': 'application/cloudevents+json' },
    }),
  },

  'GET /v1/balances': reading([...READERS, ...SERVICE]),
  'GET /v1/spend': reading(READERS, { group_by: 'tenant_id,user_id' }),
  'GET /v1/events': reading(READERS),
  'GET /v1/refusals': reading(READERS),
  'GET /v1/readers': { roles: READERS },

  'POST /v1/adjustments': sending(FINANCE, 201, ({ id }) => ({
    adjustment_id: id,
    tenant_id: 'acme',
    usage,
    reason: 'test',
  })),
  'POST /v1/reconciliations': sending(FINANCE, 200, () => 'date,model,cost\n2020-01-01,gpt-5,1\n'),
  'POST /v1/reconciliations/totals': sending(FINANCE, 200, () => ({ bills: [bill] })),
  'GET /v1/reconciliations': { roles: FINANCE },
  'POST /v1/repricings': sending(FINANCE, 200, () => DAYS),
  'POST /v1/months/{month}/close': withParam(FINANCE, () => '2020-01'),
  'GET /v1/months': { roles: FINANCE },
  'GET /v1/months/{month}/statements': withParam(FINANCE, () => '2020-01'),
  'GET /v1/exports/events': { roles: FINANCE },
  'GET /v1/exports/focus': reading(FINANCE, { month: '2020-01' }),
  'GET /v1/exports/chargeback': reading(FINANCE, { month: '2020-01' }),

  'GET /v1/policy': { roles: ADMIN },
  'PUT /v1/policy': sending(ADMIN, 200, ({ policy }) => policy),
  'GET /v1/policy/tenants/{tenant_id}': withParam(ADMIN, () => 'acme'),
  'PUT /v1/policy/tenants/{tenant_id}': sending(ADMIN, 200, () => ({ rules: [] })),
  'DELETE /v1/policy/tenants/{tenant_id}': withParam(ADMIN, ({ id, node }) =>
    node.call('PUT', `/v1/policy/tenants/${id}`, { rules: [] }).then(() => id),
  ),
  'POST /v1/keys': sending(ADMIN, 201, () => ({ role: 'reader' })),
  'GET /v1/keys': { roles: ADMIN },
  'DELETE /v1/keys/{key_id}': withParam(
    ADMIN,
    async ({ node }) => (await node.post('/v1/keys', { role: 'reader' })).body.key_id,
  ),
  'POST /v1/grants': sending(ADMIN, 201, ({ id }) => ({
    grant_id: id,
    tenant_id: 'acme',
    rule_id: 'cap',
    scope: { user_id: 'u' },
    amount: 1,
    reason: 'test',
  })),
  'GET /v1/grants': reading(ADMIN),
  'POST /v1/halts': sending(ADMIN, 201, haltOf),
  'GET /v1/halts': reading(ADMIN),
  'DELETE /v1/halts/{halt_id}': withParam(ADMIN, (visit) =>
    visit.node.post('/v1/halts', haltOf(visit)).then(() => visit.id),
  ),
  'GET /v1/relay': { roles: ADMIN },
  'POST /v1/relay': sending(ADMIN, 200, () => ({ from: 0 })),
};
