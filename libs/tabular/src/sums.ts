import { DAY_MS } from '#domain/limits/window';
import type { Row } from './row.js';

const MAX_MARKS = 1000;
const HALF_CENT = 0.005;

/** The figures of some rows, added up by column. */
export class Sum {
  rows = 0;
  figures: number[] = [];

  add({ figures }: Row): void {
    this.rows++;
    for (let column = 0; column < figures.length; column++) {
      const figure = figures[column];
      if (figure !== undefined) this.figures[column] = (this.figures[column] ?? 0) + figure;
    }
  }

  minus(other: Sum): Sum {
    const figures = this.figures.map((figure, column) => figure - (other.figures[column] ?? 0));
    return Object.assign(new Sum(), { rows: this.rows - other.rows, figures });
  }

  /** Rounded figures may be off by half a cent each, and by a hundredth of the sum at most. */
  isGivenBy({ figures }: Row, rounded = false): boolean {
    const agrees = (figure = 0, column: number): boolean => {
      const sum = this.figures[column] ?? 0;
      const rounding = rounded ? Math.min(HALF_CENT * (this.rows + 1), Math.abs(sum) / 100) : 0;
      return Math.abs(figure - sum) <= rounding + Math.abs(sum) / 1e9;
    };
    return figures.length > 0 && figures.every(agrees);
  }
}

/** The sums that a row of totals may give: of all the rows so far, of those since an earlier total, or of a day's. */
export class Sums {
  readonly all = new Sum();
  private readonly days = new Map<number, Sum>();
  private readonly marks: Sum[] = [];

  add(row: Row): void {
    this.all.add(row);
    this.dayOf(row).add(row);
  }

  /** Records that a row of totals is here, and returns the running sum. */
  mark(): Sum {
    const mark = this.all.minus(new Sum());
    if (this.marks.push(mark) > MAX_MARKS) this.marks.shift();
    return mark;
  }

  /** Whether the row's figures equal one of the sums that covers at least `rows` rows. */
  has(row: Row, rows: number, rounded = false): boolean {
    const given = (sum: Sum): boolean => sum.rows >= rows && sum.isGivenBy(row, rounded);
    return (
      given(this.all) ||
      given(this.dayOf(row)) ||
      this.marks.findLast((mark) => given(this.all.minus(mark))) !== undefined
    );
  }

  private dayOf({ timeMs = 0 }: Row): Sum {
    const day = Math.floor(timeMs / DAY_MS);
    let sum = this.days.get(day);
    if (!sum) this.days.set(day, (sum = new Sum()));
    return sum;
  }
}
