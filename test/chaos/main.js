// `npm run chaos`. Exit 0 is a clean run, and 1 one with violations.
import { Command, InvalidArgumentError } from 'commander';
import { createViteServer } from 'vitest/node';

function whole(text) {
  if (!/^\d{1,9}$/.test(text)) throw new InvalidArgumentError('It must be a whole number.');
  return Number(text);
}

const options = new Command('npm run chaos --')
  .description('Loads three nodes on loopback while their servers fail, then audits the books.')
  .option('--seed <number>', 'chooses the operations and the faults', whole, 1)
  .option('--operations <number>', 'at least this many', whole, 50_000)
  .option('--faults <number>', 'spread evenly over the operations', whole, 24)
  .option('--seconds <number>', 'the traffic stops after this long, and the run fails', whole, 1200)
  .option('--lull <number>', 'the seconds without a fault that follow every sixth', whole, 10)
  .option('--no-guard', "take the guard out of the run's database, to see the auditor object")
  .option('--no-neighbours', 'leave out the hostile tenant and the quiet one')
  .parse()
  .opts();

// The run is built from the tests' own TypeScript.
const vite = await createViteServer({
  configFile: false,
  logLevel: 'error',
  optimizeDeps: { noDiscovery: true },
  server: { middlewareMode: true, ws: false, watch: null },
});
const { chaos, sum, summary } = await vite.ssrLoadModule('/test/chaos/run.ts');
const { runCleanups } = await vite.ssrLoadModule('/test/support/cleanup.ts');
await vite.close();
process.once('SIGINT', () => void runCleanups().finally(() => process.exit(130)));
try {
  const run = await chaos(options);
  console.log(summary(run));
  process.exitCode = sum(run.violations) > 0 ? 1 : 0;
} finally {
  await runCleanups();
}
