import type { StoredEvent } from '#contracts/events';
import { attributeNamed } from '#contracts/spend';
import type { SpendLine } from './spend-lines.js';

/** Block n is the positions above n × BLOCK_POSITIONS, up to and including (n + 1) × BLOCK_POSITIONS. */
export const BLOCK_POSITIONS = 256;

/** How many whole blocks there are up to a position. */
export const wholeBlocks = (position: number): number => Math.floor(Math.max(0, position) / BLOCK_POSITIONS);

/** Bloom filter parameters, for about one false positive in 7,000. They are part of the stored format. */
const BITS_PER_LABEL = 20;
const PROBES = 8;

/** FNV-1a. */
function hashOf(text: string, seed = 0x811c9dc5): number {
  let hash = seed;
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193);
  return hash;
}

/** Thirty bits, which a Set holds without allocating. */
const labelHash = (name: string, value: string): number => hashOf(value, hashOf(name)) >>> 2;

function probe(hash: number, round: number): number {
  let mixed = hash + Math.imul(round, 0x9e3779b9);
  mixed = Math.imul(mixed ^ (mixed >>> 16), 0x85ebca6b);
  mixed = Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35);
  return (mixed ^ (mixed >>> 16)) >>> 1;
}

/** The Bloom filter bits for a label's value, to be taken modulo the filter's size. Undefined for a label that is not indexed. */
export function probesFor(label: string, value: string): number[] | undefined {
  if (label === 'outcome' || label === 'attempt') return undefined;
  const hash = labelHash(attributeNamed(label), value);
  return Array.from({ length: PROBES }, (_, round) => probe(hash, round));
}

export interface BlockRow {
  readonly block: number;
  readonly first_ms: number;
  readonly last_ms: number;
  /** The Bloom filter, as a bytea literal. */
  readonly labels: string;
}

/** Builds a time range and a Bloom filter for each block of the log, so that queries can skip blocks. Add lines in order. */
export class Blocks {
  private readonly rows: BlockRow[] = [];
  private readonly hashes = new Set<number>();
  private block = 0;
  private firstMs = Infinity;
  private lastMs = -Infinity;

  add({ attributes, timeMs }: SpendLine, { position, tenantId, operationId }: StoredEvent): void {
    this.reach(position - 1);
    this.firstMs = Math.min(this.firstMs, timeMs);
    this.lastMs = Math.max(this.lastMs, timeMs);
    this.hashes.add(labelHash('tenant_id', tenantId)).add(labelHash('operation_id', operationId));
    for (const name in attributes) this.hashes.add(labelHash(name, attributes[name] ?? ''));
  }

  /** Returns the blocks that are complete at the position. */
  take(position: number): BlockRow[] {
    this.reach(position);
    return this.rows.splice(0);
  }

  private reach(position: number): void {
    if (wholeBlocks(position) === this.block) return;
    if (this.hashes.size > 0) {
      const filter = Buffer.alloc(Math.ceil((this.hashes.size * BITS_PER_LABEL) / 8));
      for (const hash of this.hashes) {
        for (let round = 0; round < PROBES; round++) {
          const bit = probe(hash, round) % (filter.length * 8);
          (filter[bit >>> 3] as number) |= 1 << (bit & 7);
        }
      }
      const labels = `\\x${filter.toString('hex')}`;
      this.rows.push({ block: this.block, first_ms: this.firstMs, last_ms: this.lastMs, labels });
    }
    this.hashes.clear();
    [this.block, this.firstMs, this.lastMs] = [wholeBlocks(position), Infinity, -Infinity];
  }
}
