import http from 'node:http';
import https from 'node:https';
import type { Address } from './address.js';
import { type Answer, localAnswer } from './answer.js';
import type { Problem } from './wire.js';

const NEVER_CONNECTED =
  /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT|UNABLE_TO_VERIFY_LEAF_SIGNATURE)$|CERT/;

export function neverConnected(error: unknown): boolean {
  // A host with several addresses fails with an error for each.
  const { code = '', syscall, errors } = (error ?? {}) as NodeJS.ErrnoException & { errors?: unknown };
  return (
    syscall === 'connect' ||
    NEVER_CONNECTED.test(code) ||
    (Array.isArray(errors) && errors.length > 0 && errors.every(neverConnected))
  );
}

/** A `Retry-After` header holds seconds or a date. */
export function parseRetryAfterMs(header: string | null | undefined): number {
  if (!header) return 0;
  return Math.max(0, (Number.isNaN(Number(header)) ? Date.parse(header) - Date.now() : Number(header) * 1000) || 0);
}

function toAnswer(url: string, response: http.IncomingMessage, text: string): Answer {
  const status = response.statusCode ?? 0;
  let body: unknown;
  try {
    body = JSON.parse(text);
  } catch {
    // A proxy's error page, handled below.
  }
  const isEarmarks = typeof body === 'object' && body !== null && (status < 300 || 'reason_code' in body);
  const answer = isEarmarks
    ? { status, body }
    : localAnswer(503, 'ledger_unavailable', `${url} answered ${status}, and not as Earmark does`);
  const afterMs = parseRetryAfterMs(response.headers['retry-after']);
  if (afterMs > 0) (answer.body as Problem).retry_after_ms ??= afterMs;
  return answer;
}

/** One HTTP exchange with the current node, over connections that are kept open. */
export class Transport {
  private readonly agents = { http: new http.Agent({ keepAlive: true }), https: new https.Agent({ keepAlive: true }) };
  private current = 0;

  constructor(private readonly address: Address) {}

  /** The node that the next exchange goes to. */
  get node(): number {
    return this.current;
  }

  /** Many exchanges fail together, so only the first to blame a node moves on from it. */
  leave(node: number): void {
    if (node === this.current) this.current = (node + 1) % this.address.urls.length;
  }

  /** A GET, or a POST of `json`. */
  exchange(path: string, json: string | undefined, timeoutMs: number): Promise<Answer> {
    const url = this.address.urls[this.current]!;
    const headers: http.OutgoingHttpHeaders = { authorization: `Bearer ${this.address.key}` };
    if (json !== undefined) headers['content-type'] = 'application/json';
    const method = json === undefined ? 'GET' : 'POST';

    return new Promise((resolve) => {
      const request = url.startsWith('https:')
        ? https.request(url + path, { method, headers, agent: this.agents.https })
        : http.request(url + path, { method, headers, agent: this.agents.http });
      const timer = setTimeout(() => request.destroy(new Error(`no answer in ${timeoutMs} ms`)), timeoutMs);
      const fail = (error: NodeJS.ErrnoException): void => {
        clearTimeout(timer);
        const detail = `Cannot reach Earmark at ${url}: ${error.message || error.code}`;
        resolve(localAnswer(503, 'ledger_unavailable', detail, neverConnected(error)));
      };
      request.on('error', fail).on('response', (response) => {
        const chunks: Buffer[] = [];
        response.on('error', fail).on('data', (chunk: Buffer) => chunks.push(chunk));
        response.on('end', () => {
          clearTimeout(timer);
          resolve(toAnswer(url, response, Buffer.concat(chunks).toString()));
        });
      });
      request.end(json);
    });
  }

  close(): void {
    this.agents.http.destroy();
    this.agents.https.destroy();
  }
}
