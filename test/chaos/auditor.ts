// The auditor takes every amount from what callers sent, and only the order of writes from the published log, which it
// holds against what they were told. It imports nothing of Earmark's.
import { CAPS, NEIGHBOURS } from './workload.js';

export const CHECKS = {
  oversubscribed: 'Admissions past a cap',
  refused: 'Refusals of what fitted',
  lost: 'Acknowledged writes missing or altered',
  unasked: 'Writes doubled, or never asked for',
  order: 'Gaps, or writes out of the order told',
  leaked: 'Balances wrong; holds or permits leaked',
  rollups: 'Spend reports unlike the log',
  kafka: 'Events missing or altered in Kafka',
  isolation: 'Calls of the quiet tenant refused',
  conduct: 'Crashes, stalls and unexpected answers',
};

const EVENTS = {
  reserve: ['Reserved'],
  spend: ['Reserved', 'AttemptCharged', 'Settled'],
  abandon: ['Reserved', 'AttemptCharged', 'Expired'],
  attempt: ['AttemptAdmitted'],
  charge: ['AttemptCharged'],
  settle: ['AttemptCharged', 'Settled'],
  release: ['Released'],
};

export class Auditor {
  violations = Object.fromEntries(Object.keys(CHECKS).map((check) => [check, 0]));
  examples = [];
  /** Each rule and scope's level, and its history as pairs of position and level. */
  counters = new Map();
  /** What each tenant has been charged. */
  spent = new Map();
  head = 0;
  /** For each operation: its step and event in the log so far, and what it holds. */
  private progress;

  constructor(private callers) {
    this.progress = callers.operations.map(() => ({ step: 0, event: 0, held: 0 }));
  }

  report(check, detail) {
    if (this.violations[check]++ < 3) this.examples.push(`${CHECKS[check]}: ${detail}`);
  }

  /** Takes the log's next event. */
  read({ position, type, tenant_id: tenant, operation_id: id, data }) {
    if (position !== ++this.head) this.report('order', `position ${position} follows ${this.head - 1}`);
    this.head = position;
    if (id === null || NEIGHBOURS.includes(tenant)) return;
    const operation = this.callers.operations[id];
    const at = this.progress[id];
    const steps = operation?.tenant === tenant ? operation.steps : [];
    // A command that was never acknowledged need not be there.
    while (steps[at?.step]?.done === false && EVENTS[steps[at.step].kind][at.event] !== type) at.step++;
    const step = steps[at?.step];
    if (!step || EVENTS[step.kind][at.event] !== type) return this.report('unasked', `${type} of ${id} at ${position}`);
    // It takes up room all the same.
    if (!step.done && !step.doubted) this.report('unasked', `${type} of ${id} was refused, and is at ${position}`);
    const cost = (data.estimate ?? data.usage)?.cost;
    if (cost !== (/Reserved|Attempt/.test(type) ? String(step.cost / 1000) : undefined))
      this.report('lost', `${type} of ${id} has the cost ${cost}, not ${step.cost / 1000}`);
    if (at.event === 0) step.loggedAt = position;
    if (position <= step.floor) this.report('order', `${type} of ${id} is before writes answered before it was sent`);
    if (++at.event === EVENTS[step.kind].length) {
      if (step.position && step.kind !== 'abandon' && step.position !== position)
        this.report('order', `${step.kind} of ${id} was told ${step.position}, and is at ${position}`);
      at.step++;
      at.event = 0;
    }
    this.apply(operation, at, type, step.cost);
  }

  /** Once the whole log has been read. */
  conclude() {
    for (const { number, steps } of this.callers.operations) {
      const { step: reached, event } = this.progress[number];
      for (const { done, kind } of steps.slice(reached))
        if (done) this.report(kind === 'abandon' && event > 0 ? 'leaked' : 'lost', `${kind} of ${number}`);
    }
    const firstWriteAfter = this.firstWritesAfter();
    for (const refusal of this.callers.refusals) {
      // It was decided after all that was known when it was sent, and before all that was sent once it was answered.
      const until = Math.min(firstWriteAfter[refusal.toldAt], refusal.step.loggedAt ?? Infinity);
      if (!this.wasFull(refusal, until))
        this.report('refused', `${refusal.step.kind} of ${refusal.operation.number} by ${refusal.rule}`);
    }
  }

  private apply(operation, at, type, cost) {
    const admits = type === 'Reserved' || type === 'AttemptAdmitted';
    const charges = type === 'AttemptCharged';
    const change = admits ? cost : (charges ? cost : 0) - at.held;
    at.held = admits ? cost : 0;
    if (charges) this.spent.set(operation.tenant, (this.spent.get(operation.tenant) ?? 0) + cost);
    this.move(operation, 'task', change);
    this.move(operation, 'workflow', change);
    this.move(operation, 'permits', type === 'Reserved' ? 1 : admits || charges ? 0 : -1);
    for (const rule of !admits ? [] : type === 'Reserved' ? Object.keys(CAPS) : ['task', 'workflow']) {
      const { level } = this.counterOf(operation, rule);
      if (level > CAPS[rule]) this.report('oversubscribed', `${operation.number} took ${rule} to ${level}`);
    }
  }

  private move(operation, rule, change) {
    if (change === 0) return;
    const counter = this.counterOf(operation, rule);
    counter.history.push(this.head, (counter.level += change));
  }

  private counterOf(operation, rule) {
    const { tenant } = operation;
    const scope = operation[rule === 'permits' ? 'user' : rule];
    const name = `${tenant} ${rule} ${scope}`;
    let counter = this.counters.get(name);
    if (!counter) this.counters.set(name, (counter = { tenant, rule, scope, level: 0, history: [0, 0] }));
    return counter;
  }

  /** For each tick, the lowest position of the writes that were first sent after it. */
  private firstWritesAfter() {
    const lowest = new Float64Array(this.callers.tick + 2).fill(Infinity);
    for (const { steps } of this.callers.operations)
      for (const { sentAt, loggedAt } of steps) if (loggedAt) lowest[sentAt] = Math.min(lowest[sentAt], loggedAt);
    for (let tick = lowest.length - 2; tick >= 0; tick--) lowest[tick] = Math.min(lowest[tick], lowest[tick + 1]);
    return lowest;
  }

  /** Whether the rule named had too little room at any position from the refusal's floor up to `until`. */
  private wasFull({ operation, step, rule, floor }, until) {
    if (!(rule in CAPS) || until <= floor) return false;
    const { history } = this.counterOf(operation, rule);
    const room = CAPS[rule] - (rule === 'permits' ? 1 : step.cost);
    let [low, high] = [0, history.length / 2 - 1];
    while (low < high) {
      const middle = (low + high + 1) >> 1;
      if (history[2 * middle] <= floor) low = middle;
      else high = middle - 1;
    }
    for (let at = 2 * low; history[at] < until; at += 2) if (history[at + 1] > room) return true;
    return false;
  }
}
