import { readFile } from 'node:fs/promises';
import { buffer } from 'node:stream/consumers';
import { Document, Scalar, visit } from 'yaml';
import { readText } from '#contracts/json';
import {
  type Policy,
  policy,
  type PolicyApplied,
  policySchema,
  type TenantPolicy,
  tenantPolicy,
} from '#contracts/policy';
import { readPolicyText } from '#contracts/policy-text';
import { Fault, type FieldError } from '#contracts/problem';
import type { CommonOptions } from './options.js';
import { brief, plain, print, table } from './output.js';
import { Service } from './service.js';

export interface PolicyOptions extends CommonOptions {
  readonly tenant?: string;
  readonly dryRun?: boolean;
  readonly ifVersion?: number;
}

const pathOf = ({ tenant }: PolicyOptions): string =>
  tenant === undefined ? '/v1/policy' : `/v1/policy/tenants/${encodeURIComponent(tenant)}`;

/** An invalid file ends the command with a `file:line: field: message` for each error. */
async function read(file: string, options: PolicyOptions): Promise<Policy | TenantPolicy> {
  const bytes = await (file === '-' ? buffer(process.stdin) : readFile(file)).catch((cause: unknown) => {
    throw new Error(`Cannot read ${plain(file)}`, { cause });
  });
  try {
    return readPolicyText(options.tenant === undefined ? policy : tenantPolicy, readText(bytes), Infinity);
  } catch (error) {
    if (!(error instanceof Fault) || !error.errors) throw error;
    if (options.json) await print(options, { file, valid: false, errors: error.errors }, () => []);
    const describe = ({ line, field, message }: FieldError): string =>
      plain(`${file}${line ? `:${line}` : ''}: ${field && `${field}: `}${message}`);
    throw new Error([`${plain(file)} is not a valid policy`, ...error.errors.map(describe)].join('\n'));
  }
}

export async function check(file: string, options: PolicyOptions): Promise<void> {
  await read(file, options);
  await print(options, { file, valid: true, errors: [] }, () => `${file} is a valid policy.`);
}

export async function apply(file: string, options: PolicyOptions): Promise<void> {
  const { dryRun, ifVersion } = options;
  const body = await read(file, options);
  const applied = await new Service(options).call<PolicyApplied>('PUT', pathOf(options), {
    body,
    query: { dry_run: dryRun },
    headers: ifVersion === undefined ? {} : { 'if-match': `"${ifVersion}"` },
  });
  await print(options, applied, () => {
    const { changes, policy_version: version } = applied;
    if (changes.length === 0) return `Nothing changes. The policy is at version ${version}.`;
    const rows = changes.map((change) => ({ ...change, from: brief(change.from), to: brief(change.to) }));
    const outcome = dryRun ? 'Nothing was applied. The policy is still' : 'Applied. The policy is now';
    return [...table(rows, ['change', 'path', 'from', 'to']), '', `${outcome} at version ${version}.`];
  });
}

export async function show(options: PolicyOptions): Promise<void> {
  const shown = await new Service(options).call<{ policy_version: number; policy: object }>('GET', pathOf(options));
  await print(options, shown, () => {
    const document = new Document(shown.policy);
    visit(document, {
      // Only between double quotes does the escape that is printed for a character stand for that character.
      Scalar(_, node) {
        if (typeof node.value === 'string' && (plain(node.value) !== node.value || node.value === '<<'))
          node.type = Scalar.QUOTE_DOUBLE;
      },
    });
    return [`# policy_version: ${shown.policy_version}`, ...document.toString({ lineWidth: 0 }).trimEnd().split('\n')];
  });
}

export function schema(): Promise<void> {
  return print({ json: true }, policySchema(), () => []);
}
