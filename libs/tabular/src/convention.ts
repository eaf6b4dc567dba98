import { type FieldError, invalid } from '#contracts/problem';

/** A cell that cannot be read. The table adds its line, column and value. */
export class CellError extends Error {}

/** Something that a file may write in two ways, such as the order of day and month. Its unmistakable values settle it. */
export class Convention<Way extends string> {
  private readonly shown = new Set<Way>();
  private assumed: { way: Way; cell: FieldError } | undefined;
  /** The first value whose meaning is still open. */
  ambiguity: FieldError | undefined;

  show(way: Way): void {
    this.shown.add(way);
    if (this.assumed && this.assumed.way !== way) throw invalid(this.assumed.cell);
    if (this.shown.size === 1) this.ambiguity = undefined;
  }

  /** The way to read an ambiguous value. While `doubt` is set the answer is a stand-in, and its row must be read again. */
  choose(provisional: Way, cell: () => FieldError, usual?: Way): Way {
    const [only = usual, other] = this.shown;
    if (other !== undefined) throw invalid(cell());
    if (only === undefined) this.ambiguity ??= cell();
    else this.assumed ??= { way: only, cell: cell() };
    return only ?? provisional;
  }
}
