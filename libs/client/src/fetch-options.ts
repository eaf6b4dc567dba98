import type { RunRequest } from './lease.js';
import type { Usage } from './wire.js';

export type Labels = Pick<RunRequest, 'tenant_id' | 'subject' | 'dimensions' | 'parent' | 'metadata'>;

export interface FetchOptions extends Labels, Pick<RunRequest, 'degradable' | 'requires' | 'wait_ms' | 'ttl_ms'> {
  /** Asked at each call, for labels that differ between calls. They are laid over the fixed ones. */
  labels?: () => Labels | undefined | Promise<Labels | undefined>;
  /** A real tokenizer, in place of the estimate. */
  countTokens?: (text: string) => number;
  /** What to hold and charge on a route that Earmark cannot meter, which is otherwise refused. Asked for images and audio too. */
  estimateOther?: (path: string) => Usage | undefined | Promise<Usage | undefined>;
  /** Lets a route that Earmark does not know pass unrecorded. */
  isFree?: (path: string) => boolean;
  /** The `fetch` that reaches the provider. */
  fetch?: typeof fetch;
}

/** Spread over others, an undefined label would take a call out of its tenant, envelope or budget. */
export function defined<Fields extends object>(fields: Fields | undefined): Fields {
  return Object.fromEntries(Object.entries(fields ?? {}).filter(([, value]) => value !== undefined)) as Fields;
}
