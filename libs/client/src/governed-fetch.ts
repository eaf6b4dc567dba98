import type { Commands } from './commands.js';
import { defined, type FetchOptions } from './fetch-options.js';
import { GovernedCall } from './governed-call.js';
import type { RunRequest } from './lease.js';
import { Call, findRoute, type ProviderRequest, providerAt } from './metering.js';
import { refuse } from './refusal-response.js';
import { readBody } from './request-body.js';
import type { RetryWaits } from './retry-waits.js';
import type { StoredResponses } from './stored-responses.js';

export function governedFetch(
  commands: Commands,
  waits: RetryWaits,
  stored: StoredResponses,
  options: FetchOptions,
): typeof fetch {
  const { labels, countTokens, estimateOther, isFree, fetch: given, ...fixed } = options;

  return async (input, givenInit) => {
    const send = given ?? fetch;
    const original = input instanceof Request ? input : undefined;
    const url = new URL(original?.url ?? (input as string | URL));
    const path = url.pathname;
    const method = givenInit?.method ?? original?.method ?? 'GET';
    const signal = givenInit?.signal ?? original?.signal;
    const host = providerAt(url.hostname);
    const { protocol, route, free } = findRoute(method, path, host ?? fixed.dimensions?.provider);
    if (free || (!route && isFree?.(path))) return stored.watch(path, await send(input, givenInit), signal);

    const headers = new Headers(givenInit?.headers ?? original?.headers);
    const { body, init } = await readBody(original, givenInit, headers);
    const own = await labels?.();
    const dimensions = { ...fixed.dimensions, ...defined(own?.dimensions) };
    const server = host ?? protocol.provider;
    const outgoing: ProviderRequest = { path, headers, body, provider: server ?? dimensions.provider };

    const read = route && Call.read(route, outgoing, { countTokens, storedTokens: stored.sizeOf });
    const amount = !read || route.prefersStatedAmount ? await estimateOther?.(path) : undefined;
    const call = amount ? Call.stated(amount, outgoing, route) : read;
    if (!call) {
      const detail = route
        ? `the cost of ${method} ${path} cannot be told from its body. Send JSON, or give an amount with the option estimateOther`
        : `${method} ${path} is not a route that it can meter. Give an amount with the option estimateOther, or let it pass with isFree`;
      return refuse(protocol, headers, 'price_unknown', detail);
    }

    const request: RunRequest = {
      ...fixed,
      ...defined(own),
      ...call.admission,
      subject: { ...fixed.subject, ...defined(own?.subject) },
      dimensions: { ...defined({ provider: server! }), ...dimensions, ...call.admission.dimensions },
      degradable: fixed.degradable && call.degradable,
    };
    const http = { send, input, init, url, headers, body, signal };
    return new GovernedCall({ commands, waits, stored }, protocol, call, request, http).run();
  };
}
