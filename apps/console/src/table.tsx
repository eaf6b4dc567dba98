import type { ComponentChildren, VNode } from 'preact';
import type { Cell } from './csv.js';
import { count } from './format.js';

export interface Column<Row> {
  readonly heading: string;
  /** What the file gets, and the page too unless there is `show`. */
  readonly value: (row: Row) => Cell;
  readonly show?: (row: Row) => ComponentChildren;
  /** Aligned right, and shown in this format unless there is `show`. */
  readonly numeric?: (value: number | string) => string;
  readonly fileOnly?: boolean;
  /** Left out of a narrow window. */
  readonly minor?: boolean;
}

export const cellsOf = <Row,>(columns: readonly Column<Row>[], rows: readonly Row[]): Cell[][] => [
  columns.map(({ heading }) => heading),
  ...rows.map((row) => columns.map(({ value }) => value(row))),
];

function contentOf<Row>({ value, show, numeric }: Column<Row>, row: Row): ComponentChildren {
  if (show) return show(row);
  const cell = value(row);
  if (!numeric) return cell;
  return typeof cell === 'number' || typeof cell === 'string' ? numeric(cell) : '—';
}

interface TableProps<Row> {
  readonly columns: readonly Column<Row>[];
  readonly rows: readonly Row[];
  readonly max?: number;
}

export function Table<Row>({ columns, rows, max = 100 }: TableProps<Row>): VNode {
  const shown = columns.filter(({ fileOnly }) => !fileOnly);
  const classOf = ({ numeric, minor }: Column<Row>): string => `${numeric ? 'numeric' : ''} ${minor ? 'minor' : ''}`;
  return (
    <>
      <div class="table">
        <table>
          <thead>
            <tr>
              {shown.map((column) => (
                <th scope="col" class={classOf(column)}>
                  {column.heading}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.slice(0, max).map((row) => (
              <tr>
                {shown.map((column) => (
                  <td class={classOf(column)}>{contentOf(column, row)}</td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {rows.length > max && (
        <p class="note">
          The first {max} rows. The CSV has {count(rows.length)}.
        </p>
      )}
    </>
  );
}

export type Tone = 'good' | 'warn' | 'bad' | 'plain';

export function Badge({ tone, children }: { tone: Tone; children: ComponentChildren }): VNode {
  return <span class={`badge ${tone}`}>{children}</span>;
}
