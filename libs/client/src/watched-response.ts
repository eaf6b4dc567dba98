import type { Meter } from './metering.js';

/** How a body ended: read to its end, dropped by its reader, aborted by its signal, or broken off by its sender. */
export type BodyEnd = 'read' | 'dropped' | 'aborted' | 'broken';

/** A body that is neither read nor dropped must not keep its reservation alive for ever. */
const UNREAD_MS = 600_000;

/**
 * The same response, with each chunk passed through the meter as its reader asks for it. `onEnd` is called once, and the
 * reader learns of the end only afterwards, so a call that has returned is already in the books.
 */
export function watchResponse(
  response: Response,
  signal: AbortSignal | undefined,
  meter: Meter | undefined,
  onEnd: (end: BodyEnd) => Promise<unknown>,
): Response {
  const reader = (response.body ?? new Blob([]).stream()).getReader();
  let ending: Promise<unknown> | undefined;
  let reading = false;
  /** What the meter had held back when the body ended. */
  let rest: Uint8Array | undefined;
  const end = (how: BodyEnd): Promise<unknown> => {
    clearTimeout(unread);
    signal?.removeEventListener('abort', onAbort);
    rest ??= meter?.end();
    return (ending ??= onEnd(how));
  };
  const onAbort = (): void => void end('aborted');
  const unread = setTimeout(() => {
    if (reading) return void unread.refresh();
    void end('dropped');
    reader.cancel().catch(() => {});
    stream.error(new Error(`The response was not read for ${UNREAD_MS} ms`));
  }, UNREAD_MS).unref();
  signal?.addEventListener('abort', onAbort);

  let stream: ReadableStreamDefaultController<Uint8Array>;
  const body = new ReadableStream<Uint8Array>(
    {
      start: (controller) => void (stream = controller),
      async pull() {
        reading = true;
        try {
          for (let next = await reader.read(); !next.done; next = await reader.read()) {
            const chunk = meter?.read(next.value) ?? next.value;
            if (chunk.length > 0) return stream.enqueue(chunk);
          }
          await end('read');
          if (rest?.length) stream.enqueue(rest);
          stream.close();
        } catch (error) {
          await end(signal?.aborted ? 'aborted' : 'broken');
          if (!rest?.length || signal?.aborted) throw error;
          // The next read meets the same error.
          stream.enqueue(rest);
          rest = undefined;
        } finally {
          reading = false;
          if (!ending) unread.refresh();
        }
      },
      async cancel(reason) {
        await Promise.allSettled([end('dropped'), reader.cancel(reason)]);
      },
    },
    // Nothing is read ahead, so memory stays flat and a dropped body is never mistaken for one that was read.
    { highWaterMark: 0 },
  );
  if (!response.body || signal?.aborted) void end(response.body ? 'aborted' : 'read');
  const { status, statusText, headers, url } = response;
  return Object.defineProperty(new Response(response.body && body, { status, statusText, headers }), 'url', {
    value: url,
  });
}
