import { type Policy, policy } from '#contracts/policy';
import { parse } from '#contracts/problem';
import { DAY_MS } from '#domain/limits/window';

/** One kind of call that a team makes. The token counts are typical ones. */
export interface Workload {
  readonly tenant: string;
  readonly team: string;
  readonly feature: string;
  readonly model: string;
  readonly class: 'interactive' | 'batch';
  readonly perDay: number;
  readonly users: number;
  readonly input: number;
  readonly output: number;
}

const [FREIGHT, LEGAL, HEALTH, GAMES] = ['tidewater-freight', 'quillon-legal', 'larkfield-health', 'mossglow-games'];

type Row = [string, string, string, string, Workload['class'], number, number, number, number];

const ROWS: Row[] = [
  [FREIGHT, 'operations', 'route-agent', 'claude-sonnet-4-5', 'interactive', 150, 12, 90_000, 5000],
  [FREIGHT, 'customs', 'document-intake', 'gemini-2.5-pro', 'batch', 60, 2, 120_000, 6000],
  [FREIGHT, 'support', 'help-desk', 'gpt-5-mini', 'interactive', 90, 30, 40_000, 3000],
  [LEGAL, 'contracts', 'clause-review', 'claude-opus-4-1', 'interactive', 30, 8, 60_000, 4000],
  [LEGAL, 'research', 'case-search', 'gpt-5', 'interactive', 90, 14, 110_000, 9000],
  [HEALTH, 'clinics', 'visit-summary', 'gpt-5', 'interactive', 110, 25, 50_000, 8000],
  [HEALTH, 'billing', 'claim-coding', 'claude-haiku-4-5', 'batch', 70, 2, 90_000, 5000],
  [GAMES, 'narrative', 'quest-writer', 'claude-sonnet-4-5', 'interactive', 50, 6, 30_000, 9000],
  [GAMES, 'community', 'chat-moderation', 'gemini-2.5-pro', 'batch', 30, 1, 70_000, 2000],
];

export const WORKLOADS: Workload[] = ROWS.map(([tenant, team, feature, model, kind, perDay, users, input, output]) => ({
  tenant,
  team,
  feature,
  model,
  class: kind,
  perDay,
  users,
  input,
  output,
}));

/** Billing months are placed so that, on any date, there are budgets at ease and budgets about to run out. */
export function demoPolicy(nowMs: number): Policy {
  const monthly = (limit: number, daysIn: number): object => ({
    id: 'monthly-spend',
    kind: 'budget',
    limit,
    window: 'month',
    anchor_day: new Date(nowMs - daysIn * DAY_MS).getUTCDate(),
    thresholds: [{ at: 0.8, action: 'warn' }],
  });
  const daily = { kind: 'budget', window: 'day' };
  return parse(policy, {
    platform: { rules: [{ id: 'all-spend', kind: 'budget', limit: 8000, window: 'rolling 30d' }] },
    plans: {
      business: {
        rules: [
          { id: 'context-size', kind: 'ceiling', resource: 'input_tokens', limit: 240_000 },
          { ...daily, id: 'user-daily', limit: 14, per: ['user_id'] },
          { ...daily, id: 'team-daily-trial', limit: 55, per: ['team_id'], mode: 'shadow' },
        ],
      },
    },
    tenants: {
      [FREIGHT]: { plan: 'business', rules: [monthly(1500, 20)] },
      [LEGAL]: { plan: 'business', rules: [monthly(2200, 17)] },
      [HEALTH]: {
        plan: 'business',
        rules: [monthly(1000, 11), { ...daily, id: 'batch-daily', limit: 8, match: { class: 'batch' } }],
      },
      [GAMES]: { plan: 'business', rules: [monthly(380, 24)] },
    },
  });
}
