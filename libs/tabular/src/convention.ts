import { type FieldError, invalid } from '#contracts/problem';

/** A cell that cannot be read. The table adds its line, column and value. */
export class CellError extends Error {}

/** `show` records the format of an unambiguous value, and `choose` returns the format for an ambiguous one. */
export interface FormatChoice<Way> {
  show(way: Way): void;
  choose(likely?: Way): Way;
}

/** Infers a format that files write in one of two ways, such as the order of day and month, from the unambiguous values. */
export class Convention<Way extends string> {
  private readonly shown = new Set<Way>();
  private assumed: { way: Way; cell: FieldError } | undefined;
  /** The first value that is still ambiguous. */
  ambiguity: FieldError | undefined;

  show(way: Way): void {
    this.shown.add(way);
    if (this.assumed && this.assumed.way !== way) throw invalid(this.assumed.cell);
    if (this.shown.size === 1) this.ambiguity = undefined;
  }

  /** How to read an ambiguous value. While `ambiguity` is set the answer is provisional, and the row must be parsed again. */
  choose(provisional: Way, cell: () => FieldError, usual?: Way): Way {
    const [only = usual, other] = this.shown;
    if (other !== undefined) throw invalid(cell());
    if (only === undefined) this.ambiguity ??= cell();
    else this.assumed ??= { way: only, cell: cell() };
    return only ?? provisional;
  }
}
