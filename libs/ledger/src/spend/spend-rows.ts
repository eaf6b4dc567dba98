import { LRUCache } from 'lru-cache';
import { DateTime } from 'luxon';
import { formatMoney } from '#contracts/money';
import { FIGURES, spelledOut, type SpendRow } from '#contracts/spend';
import { countOf } from '#contracts/usage';
import type { Measure } from '#domain/spend/spend-sums';
import { zoneNamed } from '#domain/limits/zone';
import type { Summed } from '#postgres/spend-table';

const PERIOD_COLUMNS = ['period', 'local_period'];
const TAKEN: ReadonlySet<string> = new Set([...FIGURES, ...PERIOD_COLUMNS]);

function figuresOf(summed: Partial<Summed>): SpendRow {
  const sum = (measure: Measure): bigint => BigInt(summed[measure] ?? 0);
  const count = (measure: Measure): number => Number(summed[measure] ?? 0);
  return {
    cost: formatMoney(sum('cost')),
    measured_cost: formatMoney(sum('cost') - sum('estimated_cost') - sum('adjusted_cost')),
    estimated_cost: formatMoney(sum('estimated_cost')),
    adjusted_cost: formatMoney(sum('adjusted_cost')),
    retry_cost: formatMoney(sum('retry_cost')),
    requests: count('requests'),
    attempts: count('attempts'),
    estimated_attempts: count('estimated_attempts'),
    unpriced: count('unpriced'),
    unpriced_tokens: countOf(sum('unpriced_tokens')),
    input_tokens: countOf(sum('input_tokens')),
    output_tokens: countOf(sum('output_tokens')),
    tokens: countOf(sum('input_tokens') + sum('output_tokens')),
    cache_read_tokens: countOf(sum('cache_read_tokens')),
    cache_write_tokens: countOf(sum('cache_write_tokens')),
    cache_write_1h_tokens: countOf(sum('cache_write_1h_tokens')),
  };
}

/** About what a row takes as JSON, apart from its labels and resources. */
const ROW_CHARACTERS = 450;

/** Collects the rows of one answer, and makes them flat rows that all have the same fields. */
export class SpendPage {
  readonly summed: Partial<Summed>[] = [];
  private readonly resources = new Set<string>();
  private rowCharacters = ROW_CHARACTERS;
  private labelCharacters = 0;

  constructor(
    private readonly groupBy: readonly string[],
    private readonly periodZone: string | undefined,
  ) {}

  /** About the length of the rows as JSON. Each new resource lengthens every row. */
  get characters(): number {
    return this.summed.length * this.rowCharacters + this.labelCharacters;
  }

  add(summed: Partial<Summed>): void {
    this.summed.push(summed);
    for (const label of summed.labels ?? []) this.labelCharacters += label.length;
    for (const name in summed.resources) {
      if (!this.resources.has(name)) this.rowCharacters += `"${name}":0,`.length;
      this.resources.add(name);
    }
  }

  /** A name that is taken becomes `attribute/name` or `usage/name`. */
  layout(): { columns: string[]; rowOf: (summed: Partial<Summed>) => SpendRow } {
    const { groupBy, periodZone } = this;
    const labels = groupBy.map((label) => (TAKEN.has(label) ? spelledOut(label) : label));
    const resources = [...this.resources].toSorted();
    const fields = resources.map((name) => (TAKEN.has(name) || labels.includes(name) ? `usage/${name}` : name));
    const zone = zoneNamed(periodZone ?? 'UTC');
    const periods = new LRUCache({
      max: 1000,
      memoMethod: (startMs: number) => ({
        period: new Date(startMs).toISOString(),
        local_period: DateTime.fromMillis(startMs, { zone }).toISO({ suppressMilliseconds: true }),
      }),
    });
    const rowOf = (summed: Partial<Summed>): SpendRow => ({
      ...(periodZone !== undefined && periods.memo(summed.period ?? 0)),
      ...Object.fromEntries(labels.map((label, index) => [label, summed.labels?.[index] || null])),
      ...figuresOf(summed),
      ...Object.fromEntries(
        resources.map((name, index) => {
          const sum = summed.resources?.[name];
          return [fields[index], sum === undefined ? (summed.moreResources ? null : 0) : countOf(BigInt(sum))];
        }),
      ),
    });
    return { rowOf, columns: [...(periodZone === undefined ? [] : PERIOD_COLUMNS), ...labels, ...FIGURES, ...fields] };
  }
}
