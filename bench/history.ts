import { randomUUID } from 'node:crypto';
import pino from 'pino';
import { tuneEngine } from '#api/http/engine';
import { DAY_MS } from '#domain/limits/window';
import { Ledger } from '#ledger/ledger';
import type { Rig, Service } from './rig.js';
import { MODELS, STANDARD, tenantName } from './workload.js';

export const HISTORY_DAYS = 30;
const EVENTS_PER_OPERATION = 3;
const OPERATIONS_PER_TASK = 5;
const IN_FLIGHT = 1000;

export const taskCount = (events: number): number => Math.floor(events / EVENTS_PER_OPERATION / OPERATIONS_PER_TASK);

/** Writes a month of settled operations, up to now, through the real write path with a clock that runs fast. */
export async function writeHistory(rig: Rig, service: Service, events: number): Promise<void> {
  tuneEngine();
  const operations = Math.ceil(events / EVENTS_PER_OPERATION);
  const [endMs, spanMs] = [Date.now(), HISTORY_DAYS * DAY_MS];
  let begun = 0;
  const clock = (): number => endMs - spanMs + Math.floor((spanMs * begun) / operations);
  const ledger = await Ledger.open({
    databaseUrl: service.databaseUrl,
    redisUrl: rig.redis.url,
    logger: pino({ level: 'warn' }),
    clock,
  });
  const write = async (): Promise<void> => {
    while (begun < operations) {
      const task = Math.floor(begun++ / OPERATIONS_PER_TASK);
      const user = (task * 7919) % STANDARD.users;
      const body = {
        operation_id: randomUUID(),
        subject: { user_id: `user-${user}`, task_id: `task-${task}` },
        dimensions: { model: MODELS[begun % MODELS.length] ?? '', provider: 'house' },
        estimate: { input_tokens: 500 + (begun % 3001), output_tokens: 1 + (begun % 797) },
        settle: true,
      };
      const result = await ledger.submit({
        name: 'reserve',
        tenantId: tenantName(user % STANDARD.tenants),
        operationId: body.operation_id,
        body,
      });
      if (result.kind !== 'decision' || result.body.decision !== 'ALLOW')
        throw new Error(`Not written: ${JSON.stringify(result.body)}`);
    }
  };
  try {
    await Promise.all(Array.from({ length: IN_FLIGHT }, write));
  } finally {
    await ledger.close();
  }
  await service.quiesce();
}
