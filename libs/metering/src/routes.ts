import { unescape } from 'node:querystring';
import type { Protocol, Route } from './protocol.js';
import { anthropic } from './protocols/anthropic.js';
import { bedrock } from './protocols/bedrock.js';
import { gemini } from './protocols/gemini.js';
import { openai } from './protocols/openai.js';
import { PAID_PATHS } from './servers.js';

const PROTOCOLS = [bedrock, gemini, anthropic, openai];
const FREE_METHODS = new Set(['GET', 'HEAD', 'OPTIONS', 'DELETE']);

/** A request is free, or has a route that meters it, or is unknown. Its protocol gives the shape of a refusal. */
export interface Match {
  readonly protocol: Protocol;
  readonly free: boolean;
  readonly route?: Route;
}

/** Servers and gateways take many spellings of a path for the same route. */
export const plainPath = (path: string): string => unescape(path).replaceAll(/\/+/g, '/').replace(/\/$/, '');

export function findRoute(method: string, givenPath: string, provider?: string): Match {
  const path = plainPath(givenPath);
  const verb = method.toUpperCase();
  for (const protocol of verb === 'POST' ? PROTOCOLS : []) {
    const route = protocol.routes.find((it) => it.path.test(path));
    if (route) return { protocol, free: false, route };
  }
  const isListedFree = PROTOCOLS.some(({ free }) => free.test(path)) && !PAID_PATHS.get(provider)?.test(path);
  return {
    protocol: PROTOCOLS.find(({ paths }) => paths?.test(path)) ?? openai,
    free: FREE_METHODS.has(verb) || isListedFree,
  };
}
