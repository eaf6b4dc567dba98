import { tamper } from '../archive/books.js';
import { spent } from '../usage/events.js';

/** Adds an event with each padding in it, as no request can any more. No relay may be running. */
export async function appendHugeEvents(node, paddings) {
  for (const [index, padding] of paddings.entries()) {
    const data = { tenant_id: 'acme', usage: { cost: 1 }, metadata: { padding: 'PADDING' } };
    const { position } = (await node.post('/v1/usage', spent(`huge ${index}`, 1, { data }))).body;
    const padded = `replace(data::text, 'PADDING', '${padding}')::json`;
    await tamper(node.settings.databaseUrl, `update earmark.events set data = ${padded} where position = ${position}`);
  }
}
