import { STATUS_CODES } from 'node:http';
import { type ArgumentsHost, Catch, type ExceptionFilter, HttpException } from '@nestjs/common';
import type { FastifyReply, FastifyRequest } from 'fastify';
import type { Logger } from 'pino';
import { Fault, type Problem, REASON_STATUS, type ReasonCode } from '#contracts/problem';
import { type Result, WouldWait } from '#ledger/scheduling/request';

export interface Answer {
  readonly status: number;
  readonly body: object & { retry_after_ms?: number | undefined; wait_ms?: number };
  readonly replayed?: boolean | undefined;
}

const heading = (status: number): Pick<Problem, 'type' | 'title' | 'status'> => ({
  type: 'about:blank',
  title: STATUS_CODES[status] ?? '',
  status,
});

export function faultAnswer({ code, message, errors }: Fault): Answer {
  const status = REASON_STATUS[code];
  const body: Problem = {
    ...heading(status),
    reason_code: code,
    detail: message,
    errors,
    retry_after_ms: status === 503 ? 1000 : undefined,
  };
  return { status, body };
}

export function answerOf(result: Result): Answer {
  if (result.body instanceof WouldWait) return { status: 202, body: { wait_ms: result.body.waitMs } };
  if (result.kind === 'fault') return faultAnswer(result.body);
  const replayed = result.replayed || undefined;
  if (result.kind !== 'decision' || result.body.dry_run) return { status: 200, body: result.body, replayed };
  const { body } = result;
  if (!body.reason_code) return { status: 201, body, replayed };
  const status = REASON_STATUS[body.reason_code];
  return { status, body: Object.assign(body, heading(status)) };
}

export function send(reply: FastifyReply, { status, body, replayed }: Answer): void {
  if (replayed) reply.header('idempotent-replayed', 'true');
  if (status >= 400 && body.retry_after_ms !== undefined)
    reply.header('retry-after', Math.ceil(body.retry_after_ms / 1000));
  if (status === 401) reply.header('www-authenticate', 'Bearer');
  const type = status >= 400 ? 'application/problem+json; charset=utf-8' : 'application/json; charset=utf-8';
  void reply.code(status).type(type).send(body);
}

export const tooLarge = ({ routeOptions }: FastifyRequest): Fault =>
  new Fault('body_too_large', `body: is over this route's limit of ${routeOptions.bodyLimit} bytes`);

const FRAMEWORK_CODES: Record<number, ReasonCode> = {
  404: 'not_found',
  413: 'body_too_large',
  415: 'unsupported_media_type',
};

/** Turns whatever is thrown into a problem document. */
@Catch()
export class Problems implements ExceptionFilter {
  constructor(private readonly logger: Logger) {}

  catch(error: unknown, host: ArgumentsHost): void {
    this.send(host.switchToHttp().getResponse<FastifyReply>(), error);
  }

  send(reply: FastifyReply, error: unknown): void {
    // Part of a streamed answer is out already: cutting the connection is the only way left to say that it is not whole.
    if (reply.raw.headersSent) reply.raw.destroy();
    else send(reply, faultAnswer(this.faultOf(error, reply)));
  }

  private faultOf(error: unknown, { request }: FastifyReply): Fault {
    if (error instanceof Fault) return error;
    const status =
      error instanceof HttpException ? error.getStatus() : (error as { statusCode?: number } | undefined)?.statusCode;
    if (status === 413) return tooLarge(request);
    if (status && status < 500)
      return new Fault(FRAMEWORK_CODES[status] ?? 'invalid_request', (error as Error).message.slice(0, 500));
    this.logger.error({ err: error, route: request.routeOptions.url }, 'a request failed');
    return new Fault('internal_error', "The request failed. The cause is in Earmark's log.");
  }
}
