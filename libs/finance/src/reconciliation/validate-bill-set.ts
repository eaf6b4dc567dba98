import type { Bill } from '#contracts/finance';
import { parseMoney } from '#contracts/money';
import { invalid } from '#contracts/problem';
import { SEPARATOR } from '#contracts/text';
import { hasTokens } from './comparison.js';
import type { BillCoverage } from './bill-coverage.js';

/** Whether some column, such as the project, shows that two files have different spend. */
function areApart(one: Bill, other: Bill): boolean {
  return Object.entries(one.owners).some(([column, values]) => {
    const others = new Set(other.owners[column]);
    return others.size > 0 && !values.some((value) => others.has(value));
  });
}

/** Throws if an API response has a next page that none of the bills contains. */
export function requireAllPages(bills: readonly Bill[]): void {
  for (const bill of bills) {
    const isEmpty = ({ totals }: Bill): boolean => totals.length === 0;
    const others = bills.filter(
      (other) => other !== bill && (other.format === bill.format || [bill, other].some(isEmpty)),
    );
    const day = bill.continues_on.find((next) => !others.some(({ days }) => days.includes(next)));
    if (day)
      throw invalid({
        field: 'bills',
        message: `${bill.name} has "has_more": true, and the page from ${day} is missing: add it, with all of a day's pages in one list`,
      });
  }
}

/** Drops empty API responses when the other files have only usage, so that they are not read as a bill of zero. */
export function toCompare(bills: readonly Bill[]): readonly Bill[] {
  const filled = bills.filter((bill) => !bill.empty_answer);
  return filled.length > 0 && !filled.some((bill) => bill.has_cost) ? filled : bills;
}

/** Two files may not both give the cost, or both the tokens, of the same spend. */
export function requireNoRepeats(coverages: readonly BillCoverage[]): void {
  const given = new Map<string, Map<Bill, Set<string>>>();
  for (const { bill, totals } of coverages) {
    const rivals = coverages
      .map((coverage) => coverage.bill)
      .filter((other) => other !== bill && !areApart(bill, other));
    if (rivals.length === 0) continue;
    for (const { day, provider, key, corrected_in: month, cost, tokens } of totals) {
      for (const what of [parseMoney(cost) !== 0n && 'cost', hasTokens(tokens) && 'tokens']) {
        if (!what) continue;
        const id = [what, day, provider, month].join(SEPARATOR);
        const models = given.get(id) ?? new Map<Bill, Set<string>>();
        // An amount that names no model may hold any model's.
        const rival = rivals.find((other) => {
          const keys = models.get(other);
          return keys && (key === '' || keys.has('') || keys.has(key));
        });
        if (rival) {
          const message = `${rival.name} and ${bill.name} both have the ${what} of ${key || provider} on ${day}, which would count twice: leave it out of one, or export them with their project, workspace or key`;
          throw invalid({ field: 'bills', message });
        }
        given.set(id, models.set(bill, (models.get(bill) ?? new Set<string>()).add(key)));
      }
    }
  }
}
