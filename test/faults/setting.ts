import { expect } from 'vitest';
import { rate } from '../support/scene.js';

export const hourly = (limit, rest = {}) => rate(limit, { id: 'hourly', window: '1h', ...rest });

export const typesOf = async (node, id) => (await node.events({ operation_id: id })).map(({ type }) => type);

export const refusal = (status, reason_code) => ({ status, body: { reason_code } });

/** Waits until the nodes have their stores back. */
export async function recovered(...nodes) {
  for (const node of nodes) {
    await expect
      .poll(async () => (await node.get('/readyz')).body.checks)
      .toMatchObject({ postgres: 'ok', redis: 'ok' });
  }
}
