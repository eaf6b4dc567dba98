import type { Command } from 'commander';
import type { Report } from '#ledger/verify/verify';
import { addCommand, type CommonOptions } from '../options.js';
import { exitWithFinding, print } from '../output.js';
import { withProgress } from '../progress.js';

type Action = 'verify' | 'replay';

function linesOf(action: Action, { position, findings, mended, counts, unchecked }: Report): string[] {
  const lines = [
    ...mended.map(({ check, message }) => `mended ${check}: ${message}`),
    ...findings.map(({ check, message }) => `${check}: ${message}`),
  ];
  const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
  if (total > lines.length) lines.push(`... and ${total - lines.length} more`);
  const tally = Object.entries(counts).map(([check, count]) => `${check} ${count}`);
  const read = `Read ${position.toLocaleString('en-US')} events`;
  if (total === 0) return [...unchecked, `${read}: ${action === 'verify' ? 'no drift' : 'nothing needed to change'}.`];
  if (findings.length === 0) return [...lines, ...unchecked, `${read}, and mended: ${tally.join(', ')}.`];
  const remedy = action === 'verify' ? ' `earmark replay` rebuilds totals, rollups, open reservations and copies.' : '';
  return [...lines, ...unchecked, `${read}, and found drift: ${tally.join(', ')}.${remedy}`];
}

async function run(action: Action, options: CommonOptions): Promise<void> {
  const [{ withLedger }, actions] = await Promise.all([import('../open-ledger.js'), import('#ledger/verify/verify')]);
  const report = await withLedger(options, (ledger) =>
    withProgress(action === 'verify' ? 'Verifying' : 'Replaying', (progress) => actions[action](ledger, { progress })),
  );
  if (report.findings.length > 0) exitWithFinding();
  else if (!report.clean) process.exitCode = 2;
  await print(options, report, () => linesOf(action, report));
}

export function addVerify(program: Command): void {
  addCommand(program, 'verify', 'fold the log afresh, and name where any projection differs from it').action(
    (options) => run('verify', options),
  );
  addCommand(program, 'replay', 'rebuild from the log whatever differs from it, beside live traffic').action(
    (options) => run('replay', options),
  );
}
