import type { Command, Decision, Problem, ReasonCode, RefusalCode } from './wire.js';

/** What one command came to. Failing to reach Earmark is an answer too: a 503. */
export interface Answer {
  status: number;
  body: unknown;
  replayed?: boolean;
  /** No try can have reached a node, so the command surely took no effect. */
  unsent?: boolean;
}

export type Admission = Decision & { ok: true; decision: 'ALLOW' | 'DEGRADE'; replayed: boolean };
export type Refusal = Decision & Problem & { ok: false; decision: 'DEFER' | 'DENY'; reason_code: RefusalCode };

/** A request that was wrong, or a write that could not be delivered. A refusal is never one of these. */
export class EarmarkError extends Error {
  override readonly name = 'EarmarkError';
  readonly status: number;
  readonly code: ReasonCode;
  readonly problem: Problem;
  /** The command concerned. After a 5xx it is safe to send again as it is. */
  readonly command: Command | undefined;

  constructor(answer: Answer, command?: Command) {
    const problem = answer.body as Problem;
    const subject = command ? `${command.command} ${JSON.stringify(command.operation_id)}: ` : '';
    super(`${subject}${problem.detail} (${problem.reason_code})`);
    this.status = answer.status;
    this.code = problem.reason_code;
    this.problem = problem;
    this.command = command;
  }
}

/** An answer that the client gives in Earmark's place. */
export function localAnswer(status: number, code: ReasonCode, detail: string, unsent = false): Answer {
  const body: Problem = { type: 'about:blank', title: code, status, detail, reason_code: code };
  return { status, body, unsent };
}

export function retryAfterMs(answer: Answer): number {
  return (answer.body as Partial<Problem>).retry_after_ms ?? 0;
}

/** An admission that cannot be checked is refused, so trouble on the way to Earmark never lets a call spend. */
export function toDecision(answer: Answer, command: Command): Admission | Refusal {
  const body = answer.body as Decision & { ok: boolean; replayed: boolean };
  if (body.decision === 'ALLOW' || body.decision === 'DEGRADE') {
    body.ok = true;
    body.replayed = answer.replayed === true;
    return body as Admission;
  }
  if (body.decision === undefined && answer.status < 500) throw new EarmarkError(answer, command);
  const blank = { decision: 'DENY', operation_id: command.operation_id, policy_version: 0, obligations: [] };
  return { ...blank, ...body, ok: false } as Refusal;
}

/** Whether an admission that failed may have been committed, with only its response lost. */
export function isCommitUnknown(answer: Answer): boolean {
  return answer.status >= 500 && !answer.unsent;
}

/** Whether a command that ran into this problem may have taken effect. */
export function mayHaveCommitted({ reason_code: code }: Problem): boolean {
  return code === 'ledger_unavailable' || code === 'internal_error';
}
