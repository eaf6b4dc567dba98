// The rules of docs/policy.md and docs/bounds.md, restated as slowly and plainly as possible. It imports nothing of Earmark's,
// keeps no counters, and works each level out afresh from the operations. Cost is in whole cents.

const MINUTE = 60_000;
const LENGTHS = { '1m': MINUTE, hour: 60 * MINUTE, day: 24 * 60 * MINUTE };
const ZERO = { cost: 0, units: 0 };

const sum = (numbers: number[]) => numbers.reduce((total, each) => total + each, 0);
const resourceOf = (rule) => rule.resource ?? (rule.kind === 'budget' ? 'cost' : 'requests');
const isTotal = (rule) => rule.kind === 'budget' || rule.kind === 'quota';
const matches = (match = {}, labels) => Object.entries(match).every(([name, value]) => labels[name] === value);
const raised = (bound, { cost, units }) =>
  bound && { cost: Math.max(bound.cost, cost), units: Math.max(bound.units, units) };
const REFUSALS = {
  budget: 'budget_exhausted',
  quota: 'quota_exhausted',
  concurrency: 'concurrency_exceeded',
  rate: 'rate_exceeded',
};

export class Auditor {
  operations: Record<string, any> = {};

  constructor(
    public rules: any[],
    public nowMs: number,
  ) {}

  /** What may be answered: a status, or any of several reasons for a refusal. */
  run(command): (number | string)[] {
    const before = structuredClone(this.operations);
    const answer = this[command.verb](
      this.operations[command.id],
      command,
      new Auditor(this.rules, this.nowMs).with(before),
    );
    if (command.dry_run || !answer.every((each) => each === 200 || each === 201)) this.operations = before;
    return answer;
  }

  /** `likely` leaves out what the bounds hold above their estimates. */
  balance(rule, labels, likely = false) {
    const inScope = this.items(rule).filter((item) =>
      (rule.per ?? []).every((name) => item.labels[name] === labels[name]),
    );
    if (rule.kind === 'rate' && !rule.algorithm) return { used: this.bucketLevel(rule, inScope), held: 0 };
    const current = inScope.filter(({ atMs }) => this.inWindow(rule, atMs));
    const used = sum(current.map((item) => item.used));
    const held = sum(current.map((item) => item.held + (isTotal(rule) && !likely ? (item.above ?? 0) : 0)));
    return rule.kind === 'rate' ? { used: used + held, held: 0 } : { used, held };
  }

  reserve(existing, command, before) {
    const { id, labels, amounts, envelope, settle, parent, dry_run: _, ...rest } = command;
    const content = JSON.stringify([labels, amounts, envelope, settle, parent, rest]);
    if (existing) return [existing.content === content && (existing.status === 'open' || settle) ? 201 : 409];
    const above = this.operations[parent];
    if (parent !== undefined && !above?.envelope) return [above ? 400 : 404];
    if (above && above.status !== 'open') return [409];
    if (above && Object.entries(above.labels).some(([name, value]) => (labels[name] ?? value) !== value)) return [400];
    const all = { ...above?.labels, ...labels };
    if (envelope) delete all.model;
    const bound = raised(command.bound, amounts);
    const first = { id: '1', labels: all, atMs: this.nowMs, estimate: amounts, held: amounts, bound };
    const operation = {
      content,
      labels: all,
      amounts,
      envelope,
      parent,
      attempts: envelope ? [] : [first],
      status: 'open',
      atMs: this.nowMs,
      taken: [],
    };
    this.operations[id] = operation;
    const answer = this.admit(before, operation, all, amounts, bound);
    if (settle) this.settle(operation, { amounts, internal: true });
    return answer;
  }

  attempt(operation, { attempt, model, amounts, bound: asked }, before) {
    if (!operation) return [404];
    if (operation.status !== 'open' || operation.envelope) return [409];
    const content = JSON.stringify([model, amounts, asked]);
    const existing = operation.attempts.find(({ id }) => id === attempt);
    if (existing) return [existing.content === content ? 201 : 409];
    const labels = { ...operation.labels, model };
    const bound = raised(asked, amounts);
    operation.attempts.push({
      id: attempt,
      content,
      labels,
      atMs: this.nowMs,
      estimate: amounts,
      held: amounts,
      bound,
    });
    return this.admit(before, operation, labels, amounts, bound);
  }

  charge(operation, { attempt: id, amounts }) {
    if (!operation) return [404];
    if (this.isRepeat(operation, ['charge', id, amounts])) return [200];
    if (operation.envelope) return [409];
    let attempt = operation.attempts.find((each) => each.id === id);
    if (!attempt)
      operation.attempts.push(
        (attempt = { id, labels: operation.labels, atMs: this.nowMs, estimate: operation.amounts }),
      );
    if (attempt.used && !attempt.lapsed && !(attempt.estimated && amounts)) return [409];
    this.spend(attempt, amounts);
    return [200];
  }

  settle(operation, { amounts, internal = false }) {
    if (!operation) return [404];
    if (!internal && this.isRepeat(operation, ['settle', amounts])) return [200];
    if (operation.status === 'released') return [409];
    if (operation.status === 'settled') {
      const newest = operation.attempts.at(-1);
      if (!amounts || !newest?.estimated) return [409];
      this.spend(newest, amounts);
      return [200];
    }
    const uncharged = operation.attempts.filter(({ used, lapsed }) => !used || lapsed);
    if (amounts && uncharged.length === 0) return [409];
    for (const attempt of uncharged) this.spend(attempt, attempt === uncharged.at(-1) ? amounts : undefined);
    operation.status = 'settled';
    return [200];
  }

  release(operation) {
    if (!operation) return [404];
    if (operation.status === 'settled') return [409];
    if (operation.status === 'released') return [200];
    for (const attempt of operation.attempts) {
      if (attempt.held || attempt.lapsed) Object.assign(attempt, { held: undefined, used: undefined, lapsed: false });
    }
    operation.status = 'released';
    return [200];
  }

  expire(operation) {
    if (!operation) return [404];
    if (operation.status !== 'open' || this.nowMs < operation.atMs + 10 * MINUTE) return [200];
    for (const attempt of operation.attempts) if (attempt.held) this.spend(attempt, undefined, true);
    operation.status = 'expired';
    return [200];
  }

  private with(operations) {
    this.operations = operations;
    return this;
  }

  private isRepeat({ taken }, content) {
    return taken.includes(JSON.stringify(content)) || !taken.push(JSON.stringify(content));
  }

  private spend(attempt, amounts, lapsed = false) {
    Object.assign(attempt, { held: undefined, used: amounts ?? attempt.estimate, estimated: !amounts, lapsed });
  }

  /** Compares the world with the request in it to the world before. */
  private admit(before: Auditor, operation, labels, amounts, bound) {
    const reasons: string[] = [];
    for (let id = operation.parent; id !== undefined; id = this.operations[id].parent) {
      const overdraws = (returned) =>
        Object.keys(ZERO).some((resource) => {
          const drawn = this.drawn(id, resource);
          return (
            drawn > before.drawn(id, resource) && drawn - returned(resource) > this.operations[id].amounts[resource]
          );
        });
      if (!overdraws(() => 0)) continue;
      return [bound && !overdraws((resource) => before.bounds(id, resource)) ? 'room_held' : 'envelope_exhausted'];
    }
    for (const rule of this.rules) {
      if (rule.mode === 'shadow' || !matches(rule.match, labels) || (operation.envelope && !isTotal(rule))) continue;
      if (rule.kind === 'ceiling') {
        if ((bound ?? amounts)[rule.resource] > rule.limit) reasons.push('too_large');
      } else if ((rule.per ?? []).some((name) => labels[name] === undefined)) {
        const own = ({ held, used, above = 0 }) => held + used + (isTotal(rule) ? above : 0);
        const count = (auditor: Auditor) =>
          sum(
            auditor
              .items(rule)
              .filter((item) => !item.allowance)
              .map(own),
          );
        if (rule.when_absent !== 'skip' && count(this) > count(before)) return ['attribute_missing'];
      } else {
        const share = rule.thresholds?.find(({ match }) => matches(match, labels))?.at ?? 1;
        for (const likely of [true, false]) {
          const [was, is] = [before, this].map((auditor) => auditor.balance(rule, labels, likely)) as [any, any];
          const [level, limit] = [is.used + is.held, rule.limit * (likely ? share : 1)];
          const added = level - was.used - was.held;
          if (added <= 0 || level <= limit) continue;
          if (bound && isTotal(rule) && was.used + added <= limit) reasons.push('room_held');
          else reasons.push(rule.kind === 'rate' && added > limit ? 'too_large' : REFUSALS[rule.kind]);
        }
      }
    }
    return reasons.length > 0 ? reasons : [201];
  }

  private drawn(id, resource) {
    const children = Object.entries(this.operations).filter(([, { parent }]) => parent === id);
    return sum(
      children.map(([childId, { envelope, attempts }]) =>
        envelope
          ? this.drawn(childId, resource) + this.undrawn(childId, resource)
          : sum(attempts.map(({ held, bound, used }) => ((held && bound) ?? held ?? used ?? ZERO)[resource])),
      ),
    );
  }

  private bounds(id, resource) {
    const attempts = Object.values(this.operations).flatMap(({ parent, attempts }) => (parent === id ? attempts : []));
    return sum(attempts.map(({ held, bound }) => ((held && bound) ?? ZERO)[resource]));
  }

  private undrawn(id, resource) {
    const { status, amounts } = this.operations[id];
    return status === 'open' ? Math.max(0, amounts[resource] - this.drawn(id, resource)) : 0;
  }

  /** Everything that the rule counts, in any scope and at any time. */
  private items(rule) {
    const resource = resourceOf(rule);
    const seesAttempts = rule.per?.includes('model') || rule.match?.model !== undefined;
    const items = Object.entries(this.operations).flatMap(
      ([id, { envelope, status, labels, atMs, attempts }]): any[] => {
        if (envelope) {
          const held = isTotal(rule) && resource !== 'requests' ? this.undrawn(id, resource) : 0;
          return [{ labels, atMs, used: 0, held, allowance: true }];
        }
        const one = (open) => (rule.kind === 'concurrency' ? { used: 0, held: open ? 1 : 0 } : { used: 1, held: 0 });
        if (resource === 'requests' && !seesAttempts) return [{ labels, atMs, ...one(status === 'open') }];
        return attempts.map((attempt) => ({
          labels: attempt.labels,
          atMs: attempt.atMs,
          ...(resource === 'requests'
            ? one(attempt.held)
            : {
                held: (attempt.held ?? ZERO)[resource],
                above: attempt.held && attempt.bound ? attempt.bound[resource] - attempt.held[resource] : 0,
                used: rule.kind === 'concurrency' ? 0 : (attempt.used ?? ZERO)[resource],
              }),
        }));
      },
    );
    return items.filter(({ labels }) => matches(rule.match, labels));
  }

  private inWindow({ window }, atMs) {
    if (window === 'rolling 1h') return atMs >= Math.floor(this.nowMs / MINUTE - 60) * MINUTE;
    const lengthMs = LENGTHS[window];
    return !lengthMs || Math.floor(atMs / lengthMs) === Math.floor(this.nowMs / lengthMs);
  }

  /** In 60,000ths of a request, so that a bucket drains by its limit every millisecond. */
  private bucketLevel({ limit }, items) {
    let [level, lastMs] = [0, 0];
    for (const { atMs, used } of [...items.toSorted((a, b) => a.atMs - b.atMs), { atMs: this.nowMs, used: 0 }]) {
      level = Math.max(0, level - (atMs - lastMs) * limit) + used * MINUTE;
      lastMs = atMs;
    }
    return Math.ceil(level / MINUTE);
  }
}
