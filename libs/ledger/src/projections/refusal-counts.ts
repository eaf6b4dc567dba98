import { randomUUID } from 'node:crypto';
import type { Logger } from 'pino';
import type { Decision } from '#contracts/answers';
import type { Attributes } from '#contracts/attributes';
import { SEPARATOR } from '#contracts/text';
import type { Admission } from '#domain/operation/command';
import type { Plan } from '#domain/operation/decide';
import { scopeOf } from '#domain/limits/shape';
import { timestamp } from '#domain/timestamp';
import { DAY_MS, fixedPeriod, HOUR_MS } from '#domain/limits/window';
import type { Queryable } from '#postgres/database';
import { pruneRefusals, REFUSAL_BUCKET_MS, type StoredRefusals, writeRefusals } from '#postgres/refusals';

const FLUSH_MS = 1000;
const FLUSH_ROWS = 100;
const KEEP_MS = 400 * DAY_MS;
const KEEP_ROWS = 2_000_000;

/** Nearly every request has its own, so they are kept only where the rule's scope or the key's pin has them. */
const FLEETING = new Set(['session_id', 'workflow_id', 'task_id']);

/**
 * A new kind of refusal is kept in the most detail for which there is room, in rows of one tenant and of the node.
 * Past the last, only its reason is kept. No count is ever dropped. A row with long values counts as several.
 */
export const ROOM = {
  attributes: { tenant: 250, node: 5000 },
  scope: { tenant: 500, node: 10_000 },
  rule: { tenant: 1000, node: 25_000 },
};

const ROW_CHARACTERS = 512;

type Kind = Omit<StoredRefusals, 'time' | 'id' | 'count'>;

function keyOf({ tenant_id, rule_id, reason_code, shadow, scope, attributes }: Kind): string {
  let key = `${tenant_id ?? ''}${SEPARATOR}${rule_id ?? ''}${SEPARATOR}${reason_code} ${shadow} ${scope !== undefined}`;
  for (const name in scope) key += ` ${name}`;
  for (const name in attributes) key += `${SEPARATOR}${name}=${attributes[name]}`;
  return key;
}

function attributesOf(command: Admission, plan: Plan | undefined): Attributes {
  if (plan?.admission) return plan.admission.admitted.attributes;
  const inherited = (plan?.stream ?? plan?.ancestors[0])?.reserved?.attributes;
  const subject = command.name === 'reserve' ? command.body.subject : undefined;
  return { ...inherited, ...subject, ...command.body.dimensions, ...command.caller?.pin };
}

/** Counts this node's refusals in memory, and writes the counts that have changed about once a second. */
export class RefusalCounts {
  private readonly nodeId = randomUUID().slice(-12);
  private serial = 0;
  private bucketMs = NaN;
  /** The current bucket's rows, and how many each tenant has. */
  private readonly rows = new Map<string, StoredRefusals>();
  private readonly rowsByTenant = new Map<string, number>();
  private nodeRows = 0;
  private readonly unwritten = new Set<StoredRefusals>();
  private writing: Promise<unknown> = Promise.resolve();
  private nextWrite: Promise<void> | undefined;
  private timer: NodeJS.Timeout | undefined;
  private closed = false;
  private prunedMs = -Infinity;

  constructor(
    private readonly database: Queryable,
    private readonly clock: () => number,
    private readonly logger: Logger,
  ) {}

  observe(command: Admission, decision: Decision, plan: Plan | undefined): void {
    if (decision.dry_run) return;
    if (decision.reason_code) this.count(command, plan, decision.rule_id, decision.reason_code, false, decision.scope);
    else if (decision.shadow)
      for (const { rule_id, reason_code } of decision.shadow) this.count(command, plan, rule_id, reason_code, true);
  }

  /** Resolves once all that was counted before the call is in Postgres. Calls that overlap share a write. */
  flush(): Promise<void> {
    this.nextWrite ??= this.writing.then(() => {
      this.nextWrite = undefined;
      return this.write();
    });
    this.writing = this.nextWrite.catch(() => undefined);
    return this.nextWrite;
  }

  async close(): Promise<void> {
    this.closed = true;
    clearTimeout(this.timer);
    await this.flush().catch(() => this.logger.warn('the latest counts of refusals could not be written'));
  }

  private count(
    command: Admission,
    plan: Plan | undefined,
    rule_id: string | undefined,
    reason_code: string,
    shadow: boolean,
    told?: Attributes,
  ): void {
    const { tenantId: tenant_id, caller } = command;
    const given = attributesOf(command, plan);
    const check = told ? undefined : plan?.checks.find(({ rule }) => rule.id === rule_id && rule.shadow === shadow);
    const scope = told ?? (check ? scopeOf(check.rule.shape, tenant_id, check.attributes) : { tenant_id });
    const attributes: Record<string, string | undefined> = {};
    for (const name in given)
      if (!FLEETING.has(name) || name in scope || caller?.pin?.[name]) attributes[name] = given[name];

    this.turnBucket();
    const kind = { tenant_id, rule_id, reason_code, shadow, scope, attributes };
    let row = this.rowFor(kind, ROOM.attributes);
    if (!row) {
      const { tenant_id: _, ...scoped } = scope;
      const bare = { ...kind, scope: undefined, attributes: {} };
      row =
        this.rowFor({ ...kind, attributes: { ...scoped, ...caller?.pin } }, ROOM.scope) ??
        this.rowFor(bare, ROOM.rule) ??
        (this.rowFor({ ...bare, tenant_id: undefined, rule_id: undefined }) as StoredRefusals);
    }
    row.count++;
    this.unwritten.add(row);
    this.flushSoon();
  }

  private turnBucket(): void {
    const { startMs } = fixedPeriod(this.clock(), REFUSAL_BUCKET_MS);
    if (startMs === this.bucketMs) return;
    this.bucketMs = startMs;
    this.rows.clear();
    this.rowsByTenant.clear();
    this.nodeRows = 0;
  }

  /** Undefined if it would be a new row, and there is no room for one. */
  private rowFor(kind: Kind, room = { tenant: Infinity, node: Infinity }): StoredRefusals | undefined {
    const key = keyOf(kind);
    let row = this.rows.get(key);
    if (row) return row;
    const tenantRows = this.rowsByTenant.get(kind.tenant_id ?? '') ?? 0;
    // While Postgres is down, earlier buckets' rows take room too.
    if (tenantRows >= room.tenant || Math.max(this.nodeRows, this.unwritten.size) >= room.node) return undefined;
    row = { ...kind, time: timestamp(this.bucketMs), id: `${this.nodeId}${this.serial++}`, count: 0 };
    this.rows.set(key, row);
    const weight = Math.ceil(key.length / ROW_CHARACTERS);
    this.rowsByTenant.set(kind.tenant_id ?? '', tenantRows + weight);
    this.nodeRows += weight;
    return row;
  }

  private flushSoon(): void {
    if (this.timer || this.closed) return;
    this.timer = setTimeout(async () => {
      await this.flush()
        .then(() => this.prune())
        .catch((error: unknown) => this.logger.debug({ err: error }, 'counts of refusals are kept for later'));
      this.timer = undefined;
      if (this.unwritten.size > 0) this.flushSoon();
    }, FLUSH_MS).unref();
  }

  private async write(): Promise<void> {
    const waiting = [...this.unwritten];
    while (waiting.length > 0) {
      const rows = waiting.splice(0, FLUSH_ROWS);
      const counts = rows.map(({ count }) => count);
      await writeRefusals(this.database, rows);
      for (const [index, row] of rows.entries()) if (row.count === counts[index]) this.unwritten.delete(row);
    }
  }

  private async prune(): Promise<void> {
    const nowMs = this.clock();
    if (this.closed || nowMs < this.prunedMs + HOUR_MS) return;
    this.prunedMs = nowMs;
    await pruneRefusals(this.database, nowMs - KEEP_MS, KEEP_ROWS);
  }
}
