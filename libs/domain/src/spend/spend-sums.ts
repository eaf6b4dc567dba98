import type { NewEvent } from '#contracts/events';
import { attributeNamed } from '#contracts/spend';
import { SEPARATOR } from '#contracts/text';
import { TOKEN_RESOURCES } from '#contracts/usage';
import { amountOf } from '../amounts.js';
import { type SpendLine, unpricedTokens } from './spend-lines.js';

/** What is summed. `lines` is net of reversals, so it is 0 where every line was reversed. */
export const MEASURES = [
  'lines',
  'requests',
  'attempts',
  'estimated_attempts',
  'unpriced',
  'cost',
  'estimated_cost',
  'retry_cost',
  'adjusted_cost',
  'input_tokens',
  'output_tokens',
  'cache_read_tokens',
  'cache_write_tokens',
  'cache_write_1h_tokens',
  'unpriced_tokens',
] as const;
export type Measure = (typeof MEASURES)[number];

/** The sum of some spend lines. */
export interface Sum {
  /** In the order of MEASURES. */
  readonly measures: bigint[];
  resources: Map<string, bigint> | undefined;
  firstMs: number;
  lastMs: number;
}

const isAdjustment = (line: SpendLine): boolean => line.outcome === undefined;

/** With a `direction` of -1 the line is taken out. */
export function sumOf(line: SpendLine, direction: 1 | -1 = 1): Sum {
  const { usage, estimated, unpriced, timeMs } = line;
  const sign = line.sign === direction ? 1n : -1n;
  const signed = (resource: string): bigint => (sign > 0n ? amountOf(usage, resource) : -amountOf(usage, resource));
  const [cost, input, output] = [signed('cost'), signed('input_tokens'), signed('output_tokens')];
  const attempts = line.attempts ? sign : 0n;
  let resources: Sum['resources'];
  for (const resource in usage) {
    if (resource !== 'cost' && !TOKEN_RESOURCES.has(resource))
      (resources ??= new Map()).set(resource, signed(resource));
  }
  const measures = [
    sign,
    line.requests ? sign : 0n,
    attempts,
    estimated ? attempts : 0n,
    unpriced ? sign * BigInt(line.charges ?? 1) : 0n,
    cost,
    estimated ? cost : 0n,
    line.retry ? cost : 0n,
    isAdjustment(line) ? cost : 0n,
    input,
    output,
    signed('cache_read_tokens'),
    signed('cache_write_tokens'),
    signed('cache_write_1h_tokens'),
    unpriced ? sign * unpricedTokens(line) : 0n,
  ];
  return { measures, resources, firstMs: timeMs, lastMs: timeMs };
}

/** A line's value for an attribute, `tenant_id`, `operation_id`, `outcome` or `attempt`; '' if it has none. */
export function labelOf(label: string, line: SpendLine, event: NewEvent): string {
  switch (label) {
    case 'tenant_id':
      return event.tenantId;
    case 'operation_id':
      return event.operationId.startsWith(SEPARATOR) ? '' : event.operationId;
    case 'outcome':
      return line.outcome ?? 'adjustment';
    case 'attempt':
      return line.attemptId ?? '';
    default:
      return line.attributes[attributeNamed(label)] ?? '';
  }
}

/** The labels that are not attributes. An attribute with such a name is written `attribute/name`. */
export const OWN_LABELS: ReadonlySet<string> = new Set(['tenant_id', 'operation_id', 'outcome', 'attempt']);

export interface Group extends Sum {
  readonly startMs: number;
  readonly values: readonly string[];
}

/** Sums by a period's start and some labels' values. */
export class Groups {
  private readonly periods = new Map<number, Map<string, Group>>();
  private groups: Group[] = [];
  private resources = 0;

  /** How many rows the groups would make: one each, and one for each of their custom resources. */
  get size(): number {
    return this.groups.length + this.resources;
  }

  add(startMs: number, values: readonly string[], { measures, resources, firstMs, lastMs }: Sum): void {
    let period = this.periods.get(startMs);
    if (!period) this.periods.set(startMs, (period = new Map()));
    const key = values.join(SEPARATOR);
    const group = period.get(key);
    if (!group) {
      const copies = resources && new Map(resources);
      const added = { startMs, values, measures: measures.slice(), resources: copies, firstMs, lastMs };
      period.set(key, added);
      this.groups.push(added);
      this.resources += copies?.size ?? 0;
      return;
    }
    for (let index = 0; index < measures.length; index++) {
      const amount = measures[index] as bigint;
      if (amount !== 0n) (group.measures[index] as bigint) += amount;
    }
    if (resources)
      for (const [resource, amount] of resources) {
        const earlier = group.resources?.get(resource);
        if (earlier === undefined) this.resources++;
        (group.resources ??= new Map()).set(resource, (earlier ?? 0n) + amount);
      }
    group.firstMs = Math.min(group.firstMs, firstMs);
    group.lastMs = Math.max(group.lastMs, lastMs);
  }

  /** Returns the groups and resets. */
  take(): Group[] {
    const { groups } = this;
    this.groups = [];
    this.resources = 0;
    this.periods.clear();
    return groups;
  }
}
