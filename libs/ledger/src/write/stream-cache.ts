import { jsonSize } from '#domain/json-size';
import type { Stream } from '#domain/operation/operation';
import { fairLevel } from '#domain/shares';

/** In characters. That is room for about 30,000 usual operations. */
const CAPACITY = 48 << 20;
const ENTRY_OVERHEAD = 1000;
/** A full cache is cut to this share of its capacity, so that evicting is rare. */
const AFTER_EVICTION = 7 / 8;

/** About the characters of what a stream keeps. An envelope keeps only the sum of its children's draws. */
export const stateSize = ({ reserved, drawn, size }: Stream): number =>
  reserved?.envelope ? jsonSize(reserved) + jsonSize(drawn) : size;

const weightOf = (stream: Stream): number => stateSize(stream) + ENTRY_OVERHEAD;

interface Shelf {
  /** By operation id, the least recently stored first. */
  readonly streams: Map<string, Stream>;
  weight: number;
}

/** Keeps streams within a bound on their size. When it is full, the tenants that have the most in it lose their oldest. */
export class StreamCache {
  private readonly shelves = new Map<string, Shelf>();
  private weight = 0;

  constructor(private readonly capacity = CAPACITY) {}

  get(tenantId: string, operationId: string): Stream | undefined {
    return this.shelves.get(tenantId)?.streams.get(operationId);
  }

  set(stream: Stream): void {
    const { tenantId, operationId } = stream;
    const weight = weightOf(stream);
    this.delete(tenantId, operationId);
    if (this.weight + weight > this.capacity) this.evict(this.capacity * AFTER_EVICTION - weight);
    let shelf = this.shelves.get(tenantId);
    if (!shelf) this.shelves.set(tenantId, (shelf = { streams: new Map(), weight: 0 }));
    shelf.streams.set(operationId, stream);
    shelf.weight += weight;
    this.weight += weight;
  }

  delete(tenantId: string, operationId: string): void {
    const shelf = this.shelves.get(tenantId);
    const stream = shelf?.streams.get(operationId);
    if (!shelf || !stream) return;
    shelf.streams.delete(operationId);
    shelf.weight -= weightOf(stream);
    this.weight -= weightOf(stream);
    if (shelf.streams.size === 0) this.shelves.delete(tenantId);
  }

  private evict(target: number): void {
    const level = fairLevel(
      [...this.shelves.values()].map(({ weight }) => weight),
      target,
    );
    for (const [tenantId, shelf] of this.shelves) {
      for (const operationId of shelf.streams.keys()) {
        if (shelf.weight <= level || this.weight <= target) break;
        this.delete(tenantId, operationId);
      }
    }
  }
}
