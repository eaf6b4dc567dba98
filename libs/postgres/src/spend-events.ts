import { SCHEMA_VERSION, type StoredEvent } from '#contracts/events';
import { BLOCK_POSITIONS, probesFor, wholeBlocks } from '#domain/spend/spend-blocks';
import { SPEND_EVENT_TYPES } from '#domain/spend/spend-lines';
import type { Period } from '#domain/limits/window';
import type { Queryable } from './database.js';
import { eachPage, type Page, pageTo, selectEvents } from './event-pages.js';
import { IS_NEWER } from './read-events.js';

/** For each label, the values of which a line must have one. */
export type Filters = Readonly<Record<string, readonly string[] | undefined>>;

/** Narrows a read. What comes back can still hold other lines. */
export interface Narrowing {
  readonly filters: Filters;
  readonly periods: readonly Period[];
  /** The rollups' position: the blocks up to here are summed up. */
  readonly indexed: number;
}

/** Small, so that parsing a page holds up no admission for long. */
const PAGE_BLOCKS = 3;
/** When Postgres drops most events itself. */
const SIFTED_PAGE_BLOCKS = 32;
const SEARCH_BLOCKS = 100_000;
const MAX_PROBED_VALUES = 20;

async function findBlocks(
  database: Queryable,
  first: number,
  end: number,
  { filters, periods }: Narrowing,
): Promise<number[]> {
  const hasBit = (bit: number): string => `get_bit(labels, ${bit} % (length(labels) * 8)) = 1`;
  const tests = Object.entries(filters).flatMap(([label, values = []]) => {
    const choices = values.map((value) => probesFor(label, value)?.map(hasBit).join(' and '));
    return choices[0] && choices.length <= MAX_PROBED_VALUES ? [`and (${choices.join(' or ')})`] : [];
  });
  const [found] = await database.query<{ blocks: number[] }>(
    `select array(select block::float8 from earmark.spend_blocks where block >= $1 and block < $2 ${tests.join(' ')}
       and int8range(first_ms, last_ms, '[]') && $3::int8multirange order by block) as blocks`,
    [first, end, `{${periods.map(({ startMs, endMs }) => `[${startMs},${endMs})`).join(',')}}`],
  );
  return found?.blocks ?? [];
}

async function* blocksToRead(
  database: Queryable,
  after: number,
  to: number,
  narrowing?: Narrowing,
): AsyncGenerator<number[]> {
  const end = wholeBlocks(to - 1) + 1;
  const indexedEnd = Math.min(end, wholeBlocks(narrowing?.indexed ?? 0));
  for (let first = wholeBlocks(after), next; first < end; first = next) {
    const indexed = narrowing && first < indexedEnd;
    next = Math.min(first + SEARCH_BLOCKS, indexed ? indexedEnd : end);
    yield indexed
      ? await findBlocks(database, first, next, narrowing)
      : Array.from({ length: next - first }, (_, index) => first + index);
  }
}

/** The events that can have spend lines, in order and a page at a time, with the position that each page reaches. */
export async function* scanSpendEvents(
  database: Queryable,
  after: number,
  to: number,
  narrowing?: Narrowing,
): AsyncGenerator<Page<StoredEvent>> {
  if (after >= to || narrowing?.periods.length === 0) return;
  const {
    tenant_id: tenants,
    operation_id: operations,
    outcome: _,
    provider: __,
    ...others
  } = narrowing?.filters ?? {};
  // An event that has a value somewhere has its JSON spelling in its text, and the longest is likely the rarest.
  // That holds only for the current schema version: an upcast may add or change values. A provider may be stored under an alias.
  const [needle] = Object.values(others)
    .flatMap((values) => (values?.length === 1 ? [JSON.stringify(values[0])] : []))
    .toSorted((a, b) => b.length - a.length);
  const pageBlocks = needle || operations ? SIFTED_PAGE_BLOCKS : PAGE_BLOCKS;
  for await (const blocks of blocksToRead(database, after, to, narrowing)) {
    for (let index = 0; index < blocks.length; index += pageBlocks) {
      const page = blocks.slice(index, index + pageBlocks);
      const select = `select e.* from unnest($1::bigint[]) block, lateral (
           select * from earmark.events e
           where e.position > greatest(block * ${BLOCK_POSITIONS}, $2) and e.position <= least((block + 1) * ${BLOCK_POSITIONS}, $3)
             and (e.type = any ($4) or ${IS_NEWER}) and ($5::text[] is null or e.tenant_id = any ($5))
             and ($6::text[] is null or e.operation_id = any ($6))
             and ($7::text is null or e.schema_version <> ${SCHEMA_VERSION} or strpos(e.data::text, $7) > 0)
           order by e.position
         ) e`;
      const end = Math.min(to, ((page.at(-1) as number) + 1) * BLOCK_POSITIONS);
      yield* eachPage(after, end, async (from) =>
        pageTo(
          end,
          await selectEvents(database, select, [page, from, to, SPEND_EVENT_TYPES, tenants, operations, needle]),
        ),
      );
    }
  }
}
