import { formatMoney } from '#contracts/money';
import { TOKEN_RESOURCES } from '#contracts/usage';
import type { Attestation } from './attest.js';
import { ownName } from '../import/import-columns.js';
import { columnKey } from '#tabular/row';
import { type Layout, readTable } from '#tabular/table';

type Entry = Attestation['spend'][number];

/** As in an import, or else `Cost Centre` is the attribute `cost_centre`. */
const nameOf = (heading: string): string => ownName(heading) ?? heading.toLowerCase().replace(/\s+/g, '_');

const layout: Layout<Entry> = {
  expected: 'the columns tenant_id and cost, and optionally time, tokens and attributes',
  recognise(header) {
    const tenant = header.find('tenant_id', 'tenant');
    const cost = header.find('cost', 'amount', 'cost_usd', 'amount_usd');
    const time = header.names.find((name) => nameOf(name) === 'time');
    if (!tenant || !cost) return undefined;
    const tokens = header.names.filter((name) => TOKEN_RESOURCES.has(nameOf(name)));
    const known = [tenant, cost, time ?? '', 'currency', ...tokens].map(columnKey);
    const others = header.names.filter((name) => name && !known.includes(columnKey(name)));
    return (row) => {
      row.requireDollars('currency');
      const counts = tokens.map((name): [string, number] => [nameOf(name), row.count(name) ?? 0]);
      const labels = others.map((name) => [nameOf(name), row.text(name)]).filter(([, value]) => value);
      return {
        tenant_id: row.text(tenant) ?? row.missing(tenant),
        usage: { cost: formatMoney((row.amount(cost) ?? row.missing(cost)).value), ...Object.fromEntries(counts) },
        attributes: Object.fromEntries(labels) as Record<string, string>,
        time: time && new Date(row.time(time) ?? row.missing(time)).toISOString().replace('T00:00:00.000Z', ''),
      };
    };
  },
};

/** Reads a table of the spend that a ledger has lost. */
export async function readAttestedSpend(input: AsyncIterable<Uint8Array>): Promise<Entry[]> {
  const entries = [];
  for await (const entry of readTable(input, layout)) entries.push(entry);
  return entries;
}
