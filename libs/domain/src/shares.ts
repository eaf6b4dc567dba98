// How tenants share what a node has. A party is a tenant, or a key that is bound to none and names none.

/**
 * Divides a capacity among parties, however many there are. A party may take more only while it would then hold no more
 * than is left free. So one alone gets half, a second a quarter, and a newcomer finds room.
 */
export class Shares {
  private readonly held = new Map<string, number>();
  total = 0;

  constructor(private readonly capacity: number) {}

  hasRoom(party: string, amount = 1): boolean {
    const own = this.held.get(party);
    return this.capacity - this.total - amount >= (own === undefined ? 0 : own + amount);
  }

  /** A negative amount is given back. Gives what the party then holds. */
  add(party: string, amount: number): number {
    this.total += amount;
    const own = (this.held.get(party) ?? 0) + amount;
    if (own > 0) this.held.set(party, own);
    else this.held.delete(party);
    return own;
  }
}

/** The most that each party may keep for all to fit the capacity, if those that have the most give way first. */
export function fairLevel(holdings: Iterable<number>, capacity: number): number {
  const ascending = [...holdings].toSorted((a, b) => a - b);
  let left = capacity;
  for (const [index, held] of ascending.entries()) {
    const level = left / (ascending.length - index);
    if (held > level) return level;
    left -= held;
  }
  return Infinity;
}

/** A line for each party. The parties take turns, and each one's items keep their order. */
export class Lines<Item> {
  private readonly lines = new Map<string, Item[]>();
  size = 0;

  lengthOf(party: string): number {
    return this.lines.get(party)?.length ?? 0;
  }

  push(party: string, item: Item, first = false): void {
    const line = this.lines.get(party);
    if (!line) this.lines.set(party, [item]);
    else if (first) line.unshift(item);
    else line.push(item);
    this.size++;
  }

  /** The item whose turn it is, among those that `mayGo`. */
  peek(mayGo?: (item: Item, party: string) => boolean): Item | undefined {
    for (const [party, [item]] of this.lines) if (!mayGo || mayGo(item as Item, party)) return item;
    return undefined;
  }

  /** If the item was the first of its party, the party has had its turn. */
  remove(party: string, item: Item): void {
    const line = this.lines.get(party) ?? [];
    const place = line.indexOf(item);
    if (place < 0) return;
    line.splice(place, 1);
    this.size--;
    if (place === 0) this.sendBack(party, line);
  }

  /** Takes up to `count` items, as evenly as it can. A party stops at its first item that may not go. */
  take(count: number, mayGo: (item: Item, party: string) => boolean): Item[] {
    const taken: Item[] = [];
    for (let parties = [...this.lines.keys()]; parties.length > 0 && taken.length < count;) {
      const share = count - taken.length >= this.size ? this.size : Math.ceil((count - taken.length) / parties.length);
      parties = parties.filter((party) => {
        const line = this.lines.get(party) as Item[];
        const most = Math.min(share, count - taken.length, line.length);
        let length = 0;
        while (length < most && mayGo(line[length] as Item, party)) length++;
        if (length === 0) return false;
        for (const item of line.splice(0, length)) taken.push(item);
        this.size -= length;
        this.sendBack(party, line);
        return length === share && line.length > 0;
      });
    }
    return taken;
  }

  private sendBack(party: string, line: Item[]): void {
    this.lines.delete(party);
    if (line.length > 0) this.lines.set(party, line);
  }
}
