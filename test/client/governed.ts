import { onTestFinished } from 'vitest';
import { startProvider } from './provider.js';
import { startRelay } from './relay.js';
import { service, tenant } from './service.js';

/** A new tenant's `fetch` wrapper, with a provider to call. `sent` gives its commands, and `booked` its newest operation. */
export async function governedFetch(policy = {}, options = {}) {
  const [provider, relay] = await Promise.all([startProvider(), startRelay(service.url)]);
  onTestFinished(provider.stop);
  const made = await tenant(policy, { url: relay.url, retries: 0 });
  const fetch = made.earmark.fetch(options);
  const sent = (name) => relay.batches.flat().filter(({ command }) => command === name);
  const booked = () => made.earmark.reservation(sent('reserve').at(-1).operation_id);
  const post = (path, body, headers) =>
    fetch(provider.url + path, {
      method: 'POST',
      headers,
      body: typeof body === 'string' ? body : JSON.stringify(body),
    });
  return { ...made, provider, relay, fetch, sent, booked, post };
}

export async function all(stream) {
  const items = [];
  for await (const item of await stream) items.push(item);
  return items;
}
