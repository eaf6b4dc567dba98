import { isDeepStrictEqual } from 'node:util';
import { PLATFORM } from '#contracts/events';
import type { Policy, PolicyApplied, RuleSpec, SharedPolicy, TenantPolicy } from '#contracts/policy';
import { Fault, invalid } from '#contracts/problem';
import type { Control } from '#domain/policy/control';
import { EDITION } from '#domain/policy/default-policy';
import { diffPolicy } from '#domain/policy/policy-diff';
import type { Rule } from '#domain/policy/rule';
import { isDurable } from '#domain/limits/shape';
import { compileTenant, platformRules } from '#domain/policy/tenant';
import type { Database } from '#postgres/database';
import { type LongJob, type LongJobs, shapesLock } from '#postgres/long-job';
import { TotalsSnapshot } from '#postgres/totals-snapshot';
import type { CommandService } from '../commands.js';
import type { ControlFact, Log } from '../log.js';
import { recount } from '../verify/recount.js';
import { EarlierReturns } from './earlier-returns.js';

/** The whole document, or one tenant's part (undefined removes it). */
export type PolicyTarget =
  { readonly policy: Policy } | { readonly tenantId: string; readonly part: TenantPolicy | undefined };

export interface PolicyRequest {
  readonly author: string;
  /** The change is refused unless the policy, or the tenant's, is at this version. */
  readonly ifVersion?: number | undefined;
  /** Only lists what would change. */
  readonly dryRun?: boolean | undefined;
}

/** An event has to fit in a Kafka record. */
const MAX_PART_BYTES = 900_000;

type Part = SharedPolicy | TenantPolicy | undefined;

interface Proposal {
  readonly shared: SharedPolicy;
  /** The tenants whose part changes. */
  readonly parts: Map<string, TenantPolicy | undefined>;
  readonly changes: PolicyApplied['changes'];
}

function propose(control: Control, target: PolicyTarget): Proposal {
  if ('tenantId' in target) {
    const { tenantId, part } = target;
    if (part?.plan !== undefined && !Object.hasOwn(control.shared.plans ?? {}, part.plan)) {
      throw invalid({ field: 'plan', message: `names the plan "${part.plan}", which is not in plans` });
    }
    const changes = diffPolicy(control.tenants.get(tenantId), part, ['tenants', tenantId]);
    return { shared: control.shared, parts: new Map([[tenantId, part]]), changes };
  }
  const { tenants = {}, ...shared } = target.policy;
  const given = new Map(Object.entries(tenants));
  const parts = new Map<string, TenantPolicy | undefined>();
  for (const tenantId of new Set([...control.tenants.keys(), ...given.keys()])) {
    if (!isDeepStrictEqual(control.tenants.get(tenantId), given.get(tenantId)))
      parts.set(tenantId, given.get(tenantId));
  }
  return { shared, parts, changes: diffPolicy(control.policy, target.policy) };
}

/** Edition 1 held a `*` pattern against the provider as the caller spelled it, and so counted other calls. */
const hasProviderPattern = ({ spec }: Rule): boolean =>
  [spec.match?.provider ?? []].flat().some((pattern) => pattern.includes('*'));

/** For each tenant that is affected, the rules whose counters do not exist yet. PLATFORM stands for all unlisted tenants. */
function newRules(control: Control, { shared, parts }: Proposal): Map<string, Rule[]> {
  const isCurrent = control.edition === EDITION;
  const affected =
    isCurrent && isDeepStrictEqual(shared, control.shared)
      ? parts.keys()
      : new Set([PLATFORM, ...control.tenants.keys(), ...parts.keys()]);
  const rules = new Map<string, Rule[]>();
  for (const tenantId of affected) {
    const complete = control.tenant(tenantId).counted.filter((rule) => isCurrent || !hasProviderPattern(rule));
    const counted = new Set(complete.map(({ shape }) => shape.id));
    const next = compileTenant(shared, parts.has(tenantId) ? parts.get(tenantId) : control.tenants.get(tenantId));
    rules.set(
      tenantId,
      next.counted.filter(({ shape }) => isDurable(shape) && !counted.has(shape.id) && counted.add(shape.id)),
    );
  }
  return rules;
}

function countingFacts(rules: ReadonlyMap<string, Rule[]>): ControlFact[] {
  return [...rules].flatMap(([owner, coming]): ControlFact[] => {
    const specs = (platform: boolean): RuleSpec[] =>
      // A capacity and its returns have one spec.
      [...new Map(coming.map((rule) => [rule.spec, rule.shape]))]
        .filter(([, shape]) => shape.platform === platform)
        .map(([spec, shape]) => ({ ...spec, timezone: shape.zone }));
    const data = owner === PLATFORM ? { rules: specs(true), tenant_rules: specs(false) } : { rules: specs(false) };
    return data.rules.length + (data.tenant_rules?.length ?? 0) > 0 ? [{ owner, type: 'CountingStarted', data }] : [];
  });
}

/** Makes every node update the new counters from now on, then backfills them from the log. */
async function fillFromHistory(
  log: Log,
  database: Database,
  job: LongJob,
  rules: ReadonlyMap<string, Rule[]>,
  tenantId?: string,
): Promise<void> {
  const facts = countingFacts(rules);
  if (facts.length === 0) return;
  await log.changeControl(() => facts);
  const shapes = new Map([...rules].map(([owner, coming]) => [owner, coming.map(({ shape }) => shape)]));
  const shapeIds = new Set([...shapes.values()].flat().map(({ id }) => id));
  const snapshot = await TotalsSnapshot.open(job, [...shapeIds], tenantId);
  const shapesOf = (owner: string): Rule['shape'][] => shapes.get(owner) ?? shapes.get(PLATFORM) ?? [];
  for await (const shortfalls of recount(database, snapshot, { shapesOf, tenantId }))
    await snapshot.correct(shortfalls);
}

/** Writes each owner's part, and gives the version that they have. */
async function enforce(
  log: Log,
  job: LongJob,
  parts: ReadonlyMap<string, Part>,
  author: string,
  versionOf: (control: Control) => number,
): Promise<number> {
  let version = 0;
  await log.changeControl(async (control) => {
    // Without the lock, another change may have stopped the counting.
    await job.confirm();
    version = versionOf(control);
    return [...parts].map(([owner, policy = null]) => ({
      owner,
      type: 'PolicyChanged',
      data: { policy_version: version, edition: owner === PLATFORM ? EDITION : undefined, author, policy },
    }));
  });
  return version;
}

const unchanged = ({ shared }: Control): Proposal => ({ shared, parts: new Map(), changes: [] });

/** Reads and changes the policy. */
export class PolicyService {
  constructor(
    private readonly log: Log,
    private readonly database: Database,
    private readonly longJobs: LongJobs,
    private readonly commands: CommandService,
  ) {}

  read(): { policy_version: number; policy: Policy } {
    const { policyVersion, policy } = this.log.control;
    return { policy_version: policyVersion, policy };
  }

  readTenant(tenantId: string): { policy_version: number; policy: TenantPolicy } {
    const policy = this.log.control.tenants.get(tenantId);
    if (!policy) throw new Fault('not_found', `The policy does not list the tenant "${tenantId}".`);
    return { policy_version: this.log.control.policyVersionOf(tenantId), policy };
  }

  /** The ids of the platform's and the plans' rules, which belong to no one tenant. */
  sharedRuleIds(): string[] {
    const { shared } = this.log.control;
    const planRules = Object.values(shared.plans ?? {}).flatMap((plan) => plan.rules ?? []);
    return [...platformRules(shared), ...planRules].map(({ id }) => id);
  }

  /** Whether the current edition would enforce or count anything that the ledger's does not. */
  get needsUpgrade(): boolean {
    const { control } = this.log;
    if (control.edition >= EDITION) return false;
    return !control.shared.platform || countingFacts(newRules(control, unchanged(control))).length > 0;
  }

  /** Moves the ledger to the current edition, as a change that leaves the document and its version as they are. */
  async upgrade(): Promise<void> {
    const { log, database } = this;
    if (log.control.edition >= EDITION) return;
    await this.longJobs.run(shapesLock(), async (job) => {
      await log.sync();
      if (log.control.edition >= EDITION) return;
      const proposal = unchanged(log.control);
      await fillFromHistory(log, database, job, newRules(log.control, proposal));
      const version = log.control.policyVersionOf(PLATFORM);
      await enforce(log, job, new Map([[PLATFORM, proposal.shared]]), 'earmark', () => version);
    });
  }

  /** Resolves once every new counter includes past usage and every node must enforce the change. Traffic goes on meanwhile. */
  async change(target: PolicyTarget, request: PolicyRequest): Promise<PolicyApplied> {
    const { log, database } = this;
    const { author, ifVersion, dryRun } = request;
    const tenantId = 'tenantId' in target ? target.tenantId : undefined;
    const version = (): number =>
      tenantId === undefined ? log.control.policyVersion : log.control.policyVersionOf(tenantId);
    if (!dryRun) await this.upgrade();
    return this.longJobs.run(dryRun ? undefined : shapesLock(tenantId), async (job) => {
      await log.sync();
      if (ifVersion !== undefined && ifVersion !== version()) {
        throw new Fault('version_mismatch', `If-Match: the policy is at version ${version()}, not ${ifVersion}`);
      }
      const proposal = propose(log.control, target);
      const { shared, parts, changes } = proposal;
      const written = new Map<string, Part>(tenantId === undefined ? [[PLATFORM, shared], ...parts] : parts);
      for (const [owner, part] of written) {
        if (Buffer.byteLength(JSON.stringify(part ?? null)) <= MAX_PART_BYTES) continue;
        throw invalid({
          field: owner && `tenants.${owner}`,
          message: `is over ${MAX_PART_BYTES} bytes as JSON${owner ? '' : ', not counting tenants'}`,
        });
      }
      if (dryRun || changes.length === 0) return { policy_version: version(), changes };
      const rules = newRules(log.control, proposal);
      await fillFromHistory(log, database, job, rules, tenantId);
      const returns = new EarlierReturns(log, database, this.commands, rules, tenantId);
      await returns.keepUnheld();
      const policyVersion = await enforce(log, job, written, author, (control) => control.policyVersion + 1);
      // Nothing checked what was given back in between.
      await returns.keepUnheld();
      return { policy_version: policyVersion, changes };
    });
  }
}
