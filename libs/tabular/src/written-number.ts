import { DOLLAR, MAX_MONEY, MONEY_PLACES, roundMoney } from '#contracts/money';
import { CellError, type FormatChoice } from './convention.js';

export type Mark = '.' | ',';

export interface Amount {
  /** In 10⁻¹², rounded half away from zero. */
  readonly value: bigint;
  /** The decimal places that were written, from 0 to 12. */
  readonly places: number;
}

const PARTS = /^(-?)([\d.,' ]*\d[.,]?)(?:e([+-]?\d{1,5}))?$/i;
const GROUPED = /^[1-9]\d{0,2}(?:([.,' ])\d{2,3}(?=\1))*[.,' ]\d{3}$/;
const EITHER = /^[1-9]\d{0,2}[.,]\d{3}$/;
const other = (mark: Mark): Mark => (mark === '.' ? ',' : '.');

export const LOST_DIGITS = 'has lost digits to scientific notation: use the file as it was downloaded';

const CURRENCIES = Intl.supportedValuesOf('currency').filter((code) => code !== 'USD');
const FOREIGN = new RegExp(
  String.raw`[^\P{Sc}$]|\b(?!US)[A-Z]{1,2}\$|(?<![A-Z])(?:${CURRENCIES.join('|')})(?![A-Z])`,
  'u',
);

/** The sign or code, in the text, of a currency other than the US dollar. */
export const foreignCurrency = (text: string): string | undefined => FOREIGN.exec(text)?.[0];

export const otherCurrency = (name: string): string =>
  `is in ${name}, and the books are in USD: export the file in USD`;

/** Takes off what a spreadsheet's currency and accounting formats put around a number. */
function bare(text: string): string {
  const currency = foreignCurrency(text);
  if (currency !== undefined) throw new CellError(otherCurrency(currency));
  return text
    .replace(/US\$|USD|\$/i, '')
    .replace(/\s+/g, ' ')
    .replaceAll('’', "'")
    .replace('−', '-')
    .trim()
    .replace(/^\((.*)\)$|^(.+)-$/, '-$1$2')
    .replace(/^\+ ?|(?<=^-) | $/g, '')
    .replace(/^-$/, '0');
}

function decimalMark(digits: string, marks: FormatChoice<Mark>, isCount: boolean): Mark | undefined {
  const last = digits[Math.max(digits.lastIndexOf('.'), digits.lastIndexOf(','))] as Mark | undefined;
  if (last === undefined) return undefined;
  const either = EITHER.test(digits);
  if (either && (!isCount || digits.endsWith('000'))) return marks.choose(last);
  // A count has no fraction, and a decimal mark is never repeated.
  const mark = either || digits.indexOf(last) !== digits.lastIndexOf(last) ? other(last) : last;
  marks.show(mark);
  return mark;
}

/** Reads a number exactly, with either decimal mark, any grouping of thousands, an exponent, or a dollar sign. */
export function readAmount(text: string, marks: FormatChoice<Mark>, isCount = false): Amount {
  const [, sign, digits, exponent = '0'] = (text.length <= 100 && (PARTS.exec(text) ?? PARTS.exec(bare(text)))) || [];
  if (digits === undefined) throw new CellError('is not a number');
  const hasExponent = exponent !== '0';
  const mark = hasExponent ? /[.,]/.exec(digits)?.[0] : decimalMark(digits, marks, isCount);
  const [whole = '', fraction = '', extra] = mark === undefined ? [digits] : digits.split(mark);
  const wellFormed = extra === undefined && /^\d*$/.test(fraction) && (/^\d*$/.test(whole) || GROUPED.test(whole));
  if (!wellFormed) throw new CellError('is not a number');
  const value = roundMoney(`${sign}${whole.replace(/\D/g, '')}.${fraction}e${exponent}`);
  if (value === undefined || value > MAX_MONEY * 1000n || value < -MAX_MONEY * 1000n)
    throw new CellError('is too large');
  const places = fraction.length - Number(exponent);
  if (places < 0 && fraction !== '' && value !== 0n) throw new CellError(LOST_DIGITS);
  return { value, places: Math.max(0, Math.min(MONEY_PLACES, places)) };
}

export function readCount(text: string, marks: FormatChoice<Mark>): number {
  if (/^\d{1,15}$/.test(text)) return Number(text);
  const { value } = readAmount(text, marks, true);
  if (value % DOLLAR !== 0n) throw new CellError('is not a whole number');
  return Number(value / DOLLAR);
}
