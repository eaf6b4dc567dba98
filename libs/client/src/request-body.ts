import type { ProviderRequest } from './metering.js';

export interface RequestBody {
  readonly body: ProviderRequest['body'];
  /** What to send, since reading a stream uses it up. */
  readonly init: RequestInit | undefined;
}

/** A stream is read whole, because a form can name its model after its file. */
export async function readBody(
  original: Request | undefined,
  init: RequestInit | undefined,
  headers: Headers,
): Promise<RequestBody> {
  const body = init?.body ?? original?.clone().body ?? undefined;
  if (body === undefined || typeof body === 'string' || body instanceof FormData) return { body, init };
  const bytes = body instanceof Uint8Array ? body : new Uint8Array(await new Response(body).arrayBuffer());
  if (init?.body && Symbol.asyncIterator in body) init = { ...init, body: bytes };
  const isForm = headers.get('content-type')?.startsWith('multipart/form-data');
  return { body: isForm ? await new Response(bytes, { headers }).formData() : bytes, init };
}
