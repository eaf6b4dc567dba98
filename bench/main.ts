import { writeFileSync } from 'node:fs';
import { cpus, totalmem } from 'node:os';
import { Argument, Command } from 'commander';
import { batches, headline, latency, slowCommit } from './against-peers.js';
import { baseline } from './baseline.js';
import { chart } from './chart.js';
import { footprint } from './footprint.js';
import { ingest } from './ingest.js';
import { large } from './large.js';
import { oversized } from './oversized.js';
import type { Bench, Part } from './part.js';
import { relay } from './relay.js';
import { format, HEADER } from './report.js';
import { Rig } from './rig.js';
import { shapes, snapshot } from './shapes.js';
import { wrapper } from './wrapper.js';

const PARTS: Record<string, Part> = {
  headline,
  'slow-commit': slowCommit,
  batches,
  latency,
  shapes,
  ingest,
  relay,
  wrapper,
  footprint,
  oversized,
  snapshot,
  large,
  baseline,
};

const program = new Command('npm run bench --')
  .description(
    'Measures Earmark beside rate-limiter-flexible, on private servers with fsync on. Run nothing else meanwhile.',
  )
  .addArgument(
    new Argument('[parts...]', 'what to measure')
      .choices([...Object.keys(PARTS), 'all'])
      .default(['headline', 'batches'] as string[]),
  )
  .option('--rounds <n>', 'turns for each thing compared', Number, 5)
  .option('--seconds <n>', 'length of a turn', Number, 5)
  .option('--events <n>', 'size of the large ledger', Number, 10_000_000)
  .option('--snapshot-seconds <n>', 'how long the snapshot stays open', Number, 300)
  .option('--baseline-dir <folder>', 'another built checkout, which the part "baseline" compares with')
  .option('--chart <file>', 'write the headline and batch figures as SVG')
  .parse();
const options = program.opts();
const [asked] = program.processedArgs;
if (asked.includes('baseline') && !options.baselineDir) program.error('The part "baseline" needs --baseline-dir.');

await Rig.run(async (rig) => {
  const peers = await rig.peers();
  const panels: Bench['panels'] = new Map();
  console.log(
    `${cpus().length} cores (${cpus()[0]?.model}), ${Math.round(totalmem() / 2 ** 30)} GB, Node ${process.version}.`,
  );
  console.log(
    `fsync, synchronous_commit and full_page_writes are on. Medians of ${options.rounds} turns of ${options.seconds} s.\n\n${HEADER}`,
  );
  for (const [name, part] of Object.entries(PARTS)) {
    if (!asked.includes(name) && !asked.includes('all')) continue;
    const earmark = await rig.service();
    for await (const row of part({ ...options, rig, peers, panels, earmark, pace: options })) console.log(format(row));
    await earmark.verifyAndStop();
  }
  console.log('\n`earmark verify` found every ledger clean.');
  if (options.chart) writeFileSync(options.chart, chart(panels));
});
