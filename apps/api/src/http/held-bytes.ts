import { Readable } from 'node:stream';
import type { FastifyReply, onSendHookHandler, preParsingHookHandler } from 'fastify';
import { Fault } from '#contracts/problem';
import { SEPARATOR } from '#contracts/text';
import { Shares } from '#domain/shares';
import { BodyRoom } from '#ledger/scheduling/body-room';
import type { Call } from './endpoint.js';
import { partyOf } from './party.js';
import { tooLarge } from './reply.js';

// What a node holds for its callers: bodies that it has yet to answer, and answers that they have yet to read.

const ANSWER_BYTES = 128 << 20;
/** No answer counts for more, so each fits in one party's share. */
const MAX_WEIGHT = 32 << 20;
/** An export keeps a few pages in hand. */
const EXPORT_WEIGHT = 8 << 20;
/** Up to this size a body or an answer costs no more than its connection does, and is not counted. */
const SMALL_BYTES = 16 << 10;
const STALL_MS = 30_000;

const PUBLIC = `${SEPARATOR}public`;
const COMPRESSED = /gzip|deflate|br|zstd|compress/i;

/** Settles once the answer has been written, or the caller has left. */
function ended({ raw, request: { socket } }: FastifyReply): Promise<void> {
  return new Promise((resolve) => {
    if (socket.destroyed || raw.writableFinished) return resolve();
    const end = (): void => {
      socket.off('close', end);
      resolve();
    };
    // An answer that waits behind another on its connection gets no event when that is cut.
    socket.setMaxListeners(0).once('close', end);
    raw.once('close', end);
  });
}

/** Leaves a large body unread until its party has room for it. The room is taken until the request has been answered. */
export function limitBodies(): preParsingHookHandler {
  const room = new BodyRoom();
  const takeRoom = (reply: FastifyReply, bytes: number): Promise<void> =>
    room.take(partyOf(reply.request as Call), bytes, () => ended(reply));
  /** A body of unknown length takes room for the longest that it could be, once it has proved not to be small. */
  async function* counted(reply: FastifyReply, body: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    let bytes = 0;
    for await (const chunk of body) {
      const wasSmall = bytes <= SMALL_BYTES;
      if ((bytes += chunk.length) > SMALL_BYTES && wasSmall) await takeRoom(reply, reply.routeOptions.bodyLimit);
      yield chunk;
    }
  }
  return (request, reply, body, done) => {
    const { 'content-length': length, 'content-encoding': encoding, 'transfer-encoding': chunked } = request.headers;
    if (encoding && COMPRESSED.test(encoding))
      return done(new Fault('unsupported_media_type', 'Content-Encoding: a body must not be compressed'));
    if (chunked) {
      const chunks = counted(reply, body.iterator({ destroyOnReturn: false }));
      // Fastify stops listening once it has refused a body.
      return done(
        null,
        Readable.from(chunks).on('error', () => undefined),
      );
    }
    const bytes = Number(length ?? 0);
    if (bytes <= SMALL_BYTES) return done(null, body);
    // Fastify would close the connection, and a caller that is still sending would miss the answer.
    if (bytes > request.routeOptions.bodyLimit) return done(tooLarge(request));
    takeRoom(reply, bytes).then(() => done(null, body), done);
  };
}

/** Sends a large answer only if its party has room for it, and cuts a connection on which it is not being read. */
export function limitUnsentAnswers(stallMs = STALL_MS): onSendHookHandler {
  const unsent = new Shares(ANSWER_BYTES);
  return (request, reply, payload, done) => {
    const { method, socket, caller } = request as Call;
    const isExport = payload instanceof Readable && method === 'GET';
    const isLarge = (typeof payload === 'string' || payload instanceof Buffer) && payload.length > SMALL_BYTES;
    if (!isExport && !isLarge) return done(null, payload);
    // As bytes it lies outside the heap, and is not copied again to be written.
    const sent = typeof payload === 'string' ? Buffer.from(payload) : payload;
    const weight = sent instanceof Buffer ? Math.min(sent.length, MAX_WEIGHT) : EXPORT_WEIGHT;
    const party = caller ? partyOf(request as Call) : PUBLIC;
    if (!unsent.hasRoom(party, weight)) {
      if (isExport) payload.destroy();
      const detail = 'Too many large answers are waiting to be read. Read those, then send this again.';
      // A write has been carried out, so its code must be the one that leaves this open.
      return done(new Fault(method === 'GET' ? 'overloaded' : 'ledger_unavailable', detail));
    }
    unsent.add(party, weight);
    void ended(reply).then(() => unsent.add(party, -weight));
    // An export has a longer limit of its own.
    if (!isExport) reply.raw.setTimeout(stallMs, () => socket.destroy());
    done(null, sent);
  };
}
