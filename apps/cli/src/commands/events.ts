import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import type { EventList, PublishedEvent } from '#contracts/events';
import { addCommand, single, wholeNumber } from '../options.js';
import { print, remark, table, toJson, write } from '../output.js';
import { Service } from '../service.js';

const POLL_MS = 500;

/** The fields that say most about an event; `--json` has them all. */
const DETAILS = [
  'attempt_id',
  'key_id',
  'grant_id',
  'halt_id',
  'rule_id',
  'child',
  'role',
  'outcome',
  'estimate',
  'usage',
  'estimated',
  'amount',
  'at',
  'action',
  'reason',
];

function eventTable(events: readonly PublishedEvent[]): string[] {
  const rows = events.map((event) => {
    const present = DETAILS.filter((name) => event.data[name] !== undefined);
    const parts = present.map((name) =>
      typeof event.data[name] === 'object' ? event.data[name] : { [name]: event.data[name] },
    );
    return { ...event, details: Object.assign({}, ...parts) as object };
  });
  return table(rows, ['position', 'time', 'type', 'tenant_id', 'operation_id', 'details']);
}

export function addEvents(program: Command): void {
  addCommand(program, 'events', 'read the log in order')
    .option('--after <position>', 'start after this position', wholeNumber(0), 0)
    .option('--limit <number>', 'how many to read at once', wholeNumber(1, 10_000), 100)
    .option('--tenant <id>', "only this tenant's", single)
    .option('--operation <id>', "one operation's timeline", single)
    .option('--provider-request <id>', "the charges with this id, the provider's for a request or a response", single)
    .option('--type <type>', 'only this type, such as ThresholdCrossed', single)
    .option('--follow', 'keep printing events as they come; with --json, one to a line')
    .action(async (options) => {
      const { limit, tenant, operation, providerRequest, type } = options;
      const service = new Service(options);
      const page = (after: number): Promise<EventList> =>
        service.call('GET', '/v1/events', {
          query: {
            after,
            limit,
            tenant_id: tenant,
            operation_id: operation,
            provider_request_id: providerRequest,
            type,
          },
        });
      if (!options.follow) {
        const answer = await page(options.after);
        await print(options, answer, () => eventTable(answer.events));
        if (answer.more && !options.json) remark(`There may be more: read on with --after ${answer.next}`);
        return;
      }
      for (let { after } = options; ;) {
        const { events, next, more } = await page(after);
        const lines = options.json ? events.map((event) => toJson(event, 0)) : eventTable(events).slice(1);
        if (lines.length > 0) await write(`${lines.join('\n')}\n`);
        after = next;
        if (!more) await sleep(POLL_MS);
      }
    });
}
