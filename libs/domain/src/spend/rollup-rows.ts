import { SEPARATOR } from '#contracts/text';
import { digest } from '../digest.js';
import { type Group, MEASURES } from './spend-sums.js';

/** In column order: the key labels, then `rest` (one key for all the other labels), then those labels. */
const KEY_LABELS = ['tenant_id', 'user_id'];
const REST_LABELS = ['provider', 'model', 'outcome', 'team_id', 'class'];

const MAX_REST_LENGTH = 60;
const NO_MEASURES = ','.repeat(MEASURES.length);
const SPECIAL = /["\\]/;

function quoted(text = ''): string {
  if (text === '') return '""';
  return `"${SPECIAL.test(text) ? text.replaceAll(/["\\]/g, '\\$&') : text}"`;
}

/**
 * Writes a facet's groups as row literals of `earmark.rollups`, which cost far less to write and to read than JSON
 * objects. A group has one row with its measures, and one for each custom resource. A zero is a null.
 */
export function rowWriter(
  facet: number,
  labels: readonly string[],
  timed: boolean,
): (group: Group, rows: string[]) => void {
  const indexesOf = (names: readonly string[]): number[] => names.map((name) => labels.indexOf(name));
  const [keyIndexes, restIndexes] = [indexesOf(KEY_LABELS), indexesOf(REST_LABELS)];
  const head = ({ startMs, values }: Group, resource: string): string => {
    let [keys, rest, others] = ['', resource, ''];
    for (const index of keyIndexes) keys += index < 0 ? ',""' : `,${quoted(values[index])}`;
    for (const index of restIndexes) {
      others += index < 0 ? ',""' : `,${quoted(values[index])}`;
      if (index >= 0) rest += SEPARATOR + values[index];
    }
    if (rest.length > MAX_REST_LENGTH) rest = `#${digest(rest, 27)}`;
    return `(${startMs},${facet}${keys},${quoted(rest)}${others},${quoted(resource)}`;
  };
  return (group, rows) => {
    const measures = group.measures.map((amount) => (amount === 0n ? '' : amount)).join(',');
    rows.push([head(group, ''), timed ? `${group.firstMs},${group.lastMs}` : ',', measures, ')'].join(','));
    for (const [resource, amount] of group.resources ?? [])
      if (amount !== 0n) rows.push(`${head(group, resource)},,${NO_MEASURES},${amount})`);
  };
}
