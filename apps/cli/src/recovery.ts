import { open } from 'node:fs/promises';
import { attest, type Attestation } from '#finance/corrections/attest';
import { readAttestedSpend } from '#finance/corrections/attested-spend';
import { recover } from '#ledger/recovery/recover';
import { type Repair, restore } from '#ledger/recovery/restore';
import { Kafka } from '#kafka/kafka';
import { kafkaSettings } from '#kafka/settings';
import type { Ledger } from '#ledger/ledger';
import { replay } from '#ledger/verify/verify';
import { withLedger } from './open-ledger.js';
import type { CommonOptions } from './options.js';
import { exitWithFinding, print } from './output.js';
import { withProgress } from './progress.js';

export interface AttestOptions extends CommonOptions {
  readonly author: string;
  readonly evidence: string;
  readonly amount?: string;
  readonly tenant?: string;
  readonly attribute?: Record<string, string>;
  readonly time?: string;
}

const GIVEN_UP =
  'The lost events may have revoked keys, set halts, changed the policy, made grants or closed a month. ' +
  'None of that is in force now: do it again.';

const inputOf = async (file: string): Promise<AsyncIterable<Uint8Array>> =>
  file === '-' ? process.stdin : (await open(file)).createReadStream({ highWaterMark: 1 << 20 });

/** What is still wrong after the replay, if one was due. */
async function rebuild(ledger: Ledger): Promise<string[]> {
  if ((await ledger.state()).complete) return [];
  try {
    const { findings } = await withProgress('Replaying', (progress) => replay(ledger, { progress }));
    return findings.filter(({ check }) => check !== 'trust').map(({ message }) => message);
  } catch (cause) {
    throw new Error('The events are saved, but nothing is admitted until "earmark replay" has finished.', { cause });
  }
}

function stateLine({ position, lost_position: lost }: Repair): string {
  if (lost === null) return 'It is trusted, and running nodes go on by themselves.';
  return `It is untrusted: positions ${position + 1} to ${lost} are still missing. Run "earmark recover" with another source, or "earmark attest".`;
}

async function run(
  options: CommonOptions & { create?: boolean },
  repair: (ledger: Ledger, kafka: Kafka | undefined) => Promise<Repair>,
  notes: string[] = [],
): Promise<void> {
  const settings = kafkaSettings(process.env);
  const kafka = settings && new Kafka(settings);
  const report = await withLedger(options, async (ledger) => {
    const repaired = await repair(ledger, kafka);
    const findings = await rebuild(ledger);
    const { epoch } = await ledger.state();
    return { ...repaired, epoch, findings, keys_to_replace: ledger.keys.lost(), notes };
  }).finally(() => kafka?.close());
  const { keys_to_replace: keys, findings } = report;
  if (report.lost_position !== null || findings.length > 0) exitWithFinding();
  await print(options, report, () => [
    `Added ${report.events_added} events. Ledger ${report.ledger_id} is at position ${report.position}, in epoch ${report.epoch}.`,
    stateLine(report),
    ...findings,
    ...report.unheard.map((store) => `${store} did not answer, so it may know of later events.`),
    ...(keys.length > 0 ? [`These keys came back without their hashes. Replace them: ${keys.join(', ')}`] : []),
    ...notes,
  ]);
}

export async function runRestore(file: string, options: CommonOptions & { asCopy?: boolean }): Promise<void> {
  const input = await inputOf(file);
  await run({ ...options, create: true }, (ledger, kafka) =>
    withProgress('Restoring', (progress) => restore(ledger, input, { asCopy: options.asCopy, kafka, progress })),
  );
}

export async function runRecover(file: string | undefined, options: CommonOptions): Promise<void> {
  const input = file === undefined ? undefined : await inputOf(file);
  await run(options, (ledger, kafka) =>
    withProgress('Events read', (progress) => recover(ledger, { input, kafka, progress })),
  );
}

async function spendOf(file: string | undefined, options: AttestOptions): Promise<Attestation['spend']> {
  const { amount, tenant, attribute, time } = options;
  if (file !== undefined) {
    if (amount ?? tenant ?? attribute ?? time)
      throw new Error('With a file, the amount, tenant, attributes and time are its columns, not options.');
    return readAttestedSpend(await inputOf(file));
  }
  if (amount === undefined)
    throw new Error('Say what spend is missing: name a file, or give --amount, which may be 0.');
  if (tenant !== undefined) return [{ tenant_id: tenant, usage: { cost: amount }, attributes: attribute, time }];
  if (/^0+(?:\.0+)?$/.test(amount)) return [];
  throw new Error('Say whose spend it is with --tenant, so that it counts against their budgets.');
}

export async function runAttest(file: string | undefined, options: AttestOptions): Promise<void> {
  const { author, evidence } = options;
  const spend = await spendOf(file, options);
  await run(options, (ledger, kafka) => attest(ledger, { author, evidence, spend }, kafka), [GIVEN_UP]);
}
