import { randomUUID } from 'node:crypto';
import { expect } from 'vitest';
import { privateStream } from '#domain/operation/command';
import { readerPositions } from '#postgres/readers';
import { acme, fakeClock, testNode } from '../support/node.js';
import { query } from '../support/servers.js';

export const soon = (read) => expect.poll(read, { timeout: 20_000, interval: 50 });

/** A node on a fake clock, with ways to write and read its books. */
export async function booksNode({ rules = [], clock = fakeClock(), ...settings }: Record<string, any> = {}) {
  const policy = acme(rules, { plans: { open: { rules: [] } }, default_plan: 'open' });
  const node = await testNode({ clock, policy, ...settings });
  const { ledger } = node;
  const submit = async (command) => {
    const result = await ledger.submit(command);
    expect(result.kind, result.body.message).not.toBe('fault');
    return result.body;
  };
  return {
    ...node,
    clock,
    sql: (text, values?) => query(node.settings.databaseUrl, text, values),
    /** Records usage; a string is a cost. */
    use(usage, { at, tenant = 'acme', ...rest }: Record<string, any> = {}) {
      const id = randomUUID();
      const body = { source: 'test', id, usage: typeof usage === 'string' ? { cost: usage } : usage, ...rest };
      const usedAtMs = typeof at === 'string' ? Date.parse(at) : at;
      return submit({
        name: 'usage',
        tenantId: tenant,
        operationId: privateStream('usage', id),
        body: { ...body, usedAtMs },
      });
    },
    adjust(cost, attributes = {}) {
      const id = randomUUID();
      const signed = { author: 'test', reason: 'test', adjustment_id: id, kind: 'manual', moves_budgets: false };
      const body = { ...signed, attributes, usage: { cost }, used_at_ms: clock() };
      return submit({ name: 'adjust', tenantId: 'acme', operationId: privateStream('adjust', id), body });
    },
    async spend(query = {}) {
      const { status, body } = await node.get('/v1/spend', query);
      expect(status, JSON.stringify(body)).toBe(200);
      return body;
    },
    caughtUp: () =>
      soon(async () =>
        (await readerPositions(ledger.database, ['spend', 'expiry'])).map((r) => r.head - r.position),
      ).toEqual([0, 0]),
  };
}
