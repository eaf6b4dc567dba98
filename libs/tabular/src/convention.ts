import { type FieldError, invalid } from '#contracts/problem';

/** A cell that cannot be read. The table adds its line, column and value. */
export class Unreadable extends Error {}

/** Something that a file may write in two ways, such as the order of day and month. Its unmistakable values settle it. */
export class Convention<Way extends string> {
  private readonly shown = new Set<Way>();
  private relied: { way: Way; cell: FieldError } | undefined;
  /** The first value whose meaning is still open. */
  doubt: FieldError | undefined;

  show(way: Way): void {
    this.shown.add(way);
    if (this.relied && this.relied.way !== way) throw invalid(this.relied.cell);
    if (this.shown.size === 1) this.doubt = undefined;
  }

  /** The way to read an ambiguous value. While `doubt` is set the answer is a stand-in, and its row must be read again. */
  choose(standIn: Way, cell: () => FieldError, usual?: Way): Way {
    const [only = usual, other] = this.shown;
    if (other !== undefined) throw invalid(cell());
    if (only === undefined) this.doubt ??= cell();
    else this.relied ??= { way: only, cell: cell() };
    return only ?? standIn;
  }
}
