import { setTimeout as sleep } from 'node:timers/promises';
import { commandOf, giveUp, newOperation, releaseInCase, seeded } from './workload.js';

const BATCH = 300;
/** How many commands each caller sends at once. A caller of one uses the single routes. */
const CALLERS = [1, 1, 20, BATCH, BATCH, BATCH, BATCH, BATCH];
const ROUTES = { attempt: 'attempts', charge: 'charges', settle: 'settle', release: 'release' };
const TIMEOUT_MS = 15_000;
const PAUSE_MS = 40;
/** These say that nothing was done. */
const TURNED_AWAY = new Set(['budget_unverifiable', 'limit_unverifiable', 'overloaded']);

async function post(url, key, commands) {
  const [{ command, operation_id: id, ...rest }] = commands;
  const [path, body] =
    commands.length > 1
      ? ['batch', { commands }]
      : command === 'reserve'
        ? ['reservations', { ...rest, operation_id: id }]
        : [`reservations/${id}/${ROUTES[command]}`, rest];
  const response = await fetch(`${url}/v1/${path}`, {
    method: 'POST',
    headers: { authorization: `Bearer ${key}`, 'content-type': 'application/json' },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const answer = await response.json();
  return answer.results ?? commands.map(() => ({ status: response.status, body: answer }));
}

/** Callers who send each command, to any node, until they have a definite answer, and write down all that they hear. */
export class Callers {
  operations = [];
  refusals = [];
  /** Answers that the contract does not allow. */
  surprises = [];
  counts = { sent: 0, unanswered: 0, turnedAway: 0, doubled: 0 };
  /** The highest position that any caller has been told, and a clock that orders their sends and answers. */
  position = 0;
  tick = 0;
  /** While this is set they send nothing new. */
  resting = false;

  constructor(
    private urls,
    private key,
    private seed,
    private deadline: AbortSignal,
  ) {}

  /** Begins operations for as long as more are wanted, and then finishes them. */
  async run(wantsMore) {
    const random = seeded(this.seed);
    const begin = () => {
      if (!wantsMore()) return undefined;
      this.operations.push(newOperation(this.operations.length, random));
      return this.operations.at(-1);
    };
    await Promise.all(CALLERS.map((size, index) => this.call(size, seeded(this.seed + index + 1), begin)));
    const unsure = this.operations.filter(
      ({ steps: [first] }) => first.kind === 'reserve' && first.doubted && !first.done,
    );
    unsure.forEach(releaseInCase);
    await this.call(BATCH, random, () => unsure.pop());
  }

  private async call(size, random, begin) {
    let live = [];
    while (!this.deadline.aborted) {
      while (this.resting) await sleep(PAUSE_MS);
      for (let fresh; live.length < size && (fresh = begin());) live.push(fresh);
      if (live.length === 0) return;
      // Now and then the same commands go to two nodes at once.
      const first = random(this.urls.length);
      const targets = random(40) === 0 ? [first, (first + 1) % this.urls.length] : [first];
      this.counts.doubled += (targets.length - 1) * live.length;
      const heard = await Promise.all(targets.map((index) => this.send(this.urls[index], live)));
      let answered = 0;
      live = live.filter((operation, index) => {
        if (!heard.some((definite) => definite[index])) return true;
        answered++;
        if (!operation.steps[operation.next].done) giveUp(operation);
        return ++operation.next < operation.steps.length;
      });
      // Small callers pause too, or their many requests would take the cores from the batches.
      if (answered === 0 || size < BATCH) await sleep(PAUSE_MS);
    }
  }

  /** Whether each operation's next command got a definite answer. */
  private async send(url, operations) {
    const floor = this.position;
    const sentAt = ++this.tick;
    const steps = operations.map(({ steps, next }) => steps[next]);
    for (const step of steps) if (!step.sentAt) Object.assign(step, { sentAt, floor });
    const commands = operations.map((operation, index) => commandOf(operation, steps[index]));
    const results = await post(url, this.key, commands).catch((error) => error);
    if (results.cause?.code === 'ECONNREFUSED') return [];
    this.counts.sent += steps.length;
    const toldAt = ++this.tick;
    return steps.map((step, index) => {
      const operation = operations[index];
      const { status, body } = results[index] ?? {};
      if (status < 300) {
        step.position ||= body.position;
        this.position = Math.max(this.position, body.position);
        return (step.done = true);
      }
      if (status === 402 || status === 429) {
        return this.refusals.push({ operation, step, rule: body.rule_id, floor, toldAt }) > 0;
      }
      if (body?.reason_code === 'operation_ended' && step.kind === 'abandon') return (step.done = true);
      if (status === 404 && step.inCase) return true;
      if (TURNED_AWAY.has(body?.reason_code)) this.counts.turnedAway++;
      else if (!status || body.reason_code === 'ledger_unavailable') {
        this.counts.unanswered++;
        step.doubted = true;
      } else return this.surprises.push(`${step.kind} of ${operation.number}: ${status} ${body.detail}`) > 0;
      return false;
    });
  }
}
