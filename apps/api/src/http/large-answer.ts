import type { FastifyReply } from 'fastify';
import type { EventLoop } from '#ledger/scheduling/event-loop';
import type { Call } from './endpoint.js';
import { partyOf } from './party.js';

const isList = (value: unknown): value is Iterable<unknown> =>
  typeof value === 'object' && value !== null && Symbol.iterator in value;

function* piecesOf(answer: object): Generator<string> {
  const fields = Object.entries(answer).filter(([, value]) => value !== undefined);
  for (const [index, [name, value]] of fields.entries()) {
    yield `${index === 0 ? '{' : ','}${JSON.stringify(name)}:`;
    if (!isList(value)) {
      yield JSON.stringify(value);
      continue;
    }
    let count = 0;
    for (const item of value) yield (count++ === 0 ? '[' : ',') + JSON.stringify(item);
    yield count === 0 ? '[]' : ']';
  }
  yield '}';
}

/** Makes the body of an answer that may be large, a few pieces in each of its party's turns at the event loop. */
export async function bodyInTurns(
  loop: EventLoop,
  { request }: FastifyReply,
  pieces: Iterable<string>,
): Promise<Buffer> {
  const party = partyOf(request as Call);
  const parts = await loop.map(party, pieces, (piece) => Buffer.from(piece));
  const body = Buffer.allocUnsafe(parts.reduce((bytes, { length }) => bytes + length, 0));
  let at = 0;
  await loop.map(party, parts, (part) => (at += part.copy(body, at)));
  return body;
}

/** The same for an object with at least one field. Its lists, which may be any iterables, are written an item at a time. */
export function jsonInTurns(loop: EventLoop, reply: FastifyReply, answer: object): Promise<Buffer> {
  void reply.type('application/json; charset=utf-8');
  return bodyInTurns(loop, reply, piecesOf(answer));
}
