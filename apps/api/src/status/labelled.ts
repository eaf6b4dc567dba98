/** Stands for all the values that found no room. No id is empty. */
export const OTHERS = '';

/** One entry for each value of a label, up to a limit. */
export class Labelled<Entry> {
  private readonly slots = new Map<string, { entry: Entry; touched: boolean }>();

  constructor(
    private readonly limit: number,
    private readonly create: () => Entry,
  ) {}

  at(label: string): Entry {
    let slot = this.slots.get(label);
    if (!slot) {
      if (this.slots.size >= this.limit && label !== OTHERS) return this.at(OTHERS);
      this.slots.set(label, (slot = { entry: this.create(), touched: true }));
    }
    slot.touched = true;
    return slot.entry;
  }

  /** If it is full, the values that were idle since the last sweep give up their room. */
  sweep(): void {
    const full = this.slots.size >= this.limit;
    for (const [label, slot] of this.slots) {
      if (full && !slot.touched && label !== OTHERS) this.slots.delete(label);
      slot.touched = false;
    }
  }

  flatMap<Result>(each: (label: string, entry: Entry) => Result | Result[]): Result[] {
    return [...this.slots].flatMap(([label, { entry }]) => each(label, entry));
  }
}
