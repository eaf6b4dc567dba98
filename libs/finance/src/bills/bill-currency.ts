import { invalid } from '#contracts/problem';
import { columnKey, type Header, type Row } from '#tabular/row';
import { foreignCurrency, otherCurrency } from '#tabular/written-number';

const COLUMN = /currenc|^(?:ccy|curr?)(?:code)?$|w(?:ä|ae|a)hrung|devise|divisa|moneda|moeda|valuta|waluta/;
const WORD =
  /(?<!\p{L})(?:euros?|pounds?|sterling|yen|yuan|rmb|won|rupees?|francs?|kr|kron\p{L}+|zł|nis|reais|pesos?|cents?)(?!\p{L})/iu;

/** The sign, code or name, in the text, of a unit other than the US dollar. */
const unitIn = (text: string): string | undefined => foreignCurrency(text.toUpperCase()) ?? WORD.exec(text)?.[0];

/** Refuses a heading such as `cost_eur` or `Amount (yen)`. */
export function requireDollarHeading({ line }: Header, name: string): void {
  const unit = unitIn(name);
  if (unit) throw invalid({ line, field: name, message: otherCurrency(unit) });
}

/** Refuses a title such as "Amounts in EUR" or "Costs (€)". */
export function requireDollarTitle({ names, line }: Header): void {
  for (const [, word = ''] of names.join(' ').matchAll(/(?:\bin |\bcurrency\W+?|\()([\p{L}\p{Sc}]+)/giu)) {
    // In lower case, codes such as ALL and TOP are ordinary words.
    const unit = foreignCurrency(word) ?? WORD.exec(word)?.[0];
    if (unit) throw invalid({ line, field: 'the title', message: otherCurrency(unit) });
  }
}

/** Gives the check of a row's currency, under whatever heading the file has it. */
export function dollarsOnly({ names }: Header): (row: Row) => void {
  const where = (heading: RegExp): number[] =>
    names.flatMap((name, index) => (heading.test(columnKey(name)) ? index : []));
  const [named, possible] = [where(COLUMN), where(/^(?:(?:amount|cost)?units?)?$/)];
  return (row) => {
    // A number under such a heading is a rate, or the amount in another currency.
    for (const index of named) if (!/\d/.test(row.text(index) ?? '')) row.requireDollars(index);
    for (const index of possible) {
      const cell = row.cells[index]?.trim() ?? '';
      if (unitIn(cell)?.length === cell.length) throw row.fault(index, otherCurrency(cell));
    }
  };
}
