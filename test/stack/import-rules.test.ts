import { spawnSync } from 'node:child_process';
import { copyFile, mkdir, writeFile } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { expect, test } from 'vitest';
import { tempDir } from '../support/servers.js';

const uses = (source) => `import { x } from '${source}';\nexport const y = x;`;
const reaches = (member) => `import { ledger } from './node.js';\nexport const y = ${member};`;

const BROKEN = {
  'libs/contracts/src/up.ts': uses('#domain/pattern'),
  'libs/domain/src/up.ts': uses('#ledger/ledger'),
  'libs/domain/src/round-the-back.ts': uses('../../ledger/src/ledger.js'),
  'libs/domain/src/files.ts': uses('node:fs/promises'),
  'libs/domain/src/clock.ts': 'export const now = Date.now();',
  'libs/domain/src/dice.ts': 'export const roll = Math.random();',
  'libs/domain/src/id.ts': "import { randomUUID } from 'node:crypto';\nexport const id = randomUUID();",
  'libs/domain/src/later.ts': 'export const later = Promise.resolve();',
  'libs/redis/src/sideways.ts': uses('#postgres/pool'),
  'libs/ledger/src/up.ts': uses('#finance/statement'),
  'libs/ledger/src/nest.ts': uses('@nestjs/common'),
  'libs/ledger/src/scheduling/into-the-pipeline.ts': uses('../write/job.js'),
  'libs/ledger/src/redis-sync/into-the-pipeline.ts': uses('../write/job.js'),
  'apps/api/src/redis-sync.ts': reaches('ledger.redis'),
  'libs/finance/src/up.ts': uses('#api/server'),
  'libs/stack/src/alone.ts': uses('#contracts/money'),
  'libs/client/src/value.ts': uses('#contracts/money'),
  'apps/api/src/sql.ts': uses('#postgres/read-events'),
  'apps/api/src/driver.ts': uses('pg'),
  'apps/api/src/write-path.ts': uses('#ledger/write/writer'),
  'apps/api/src/log.ts': reaches('ledger.log'),
  'apps/api/src/writer.ts': reaches('ledger.writer'),
  'apps/worker/src/redis.ts': uses('#redis/counters'),
  'apps/worker/src/counters.ts': reaches('ledger.counters'),
  'apps/cli/src/database.ts': reaches('ledger.database'),
  'apps/cli/src/destructured.ts': "import { ledger } from './node.js';\nexport const { database } = ledger;",
  'apps/api/src/hen.ts': "import { y } from './egg.js';\nexport const x = y;",
  'apps/api/src/egg.ts': uses('./hen.js'),
};

const SOUND = {
  'libs/domain/src/down.ts': uses('#contracts/money'),
  'libs/ledger/src/down.ts': uses('#postgres/pool'),
  'libs/ledger/src/write/calls.ts': uses('../scheduling/scheduler.js'),
  'libs/client/src/type.ts': "import type { X } from '#contracts/money';\nexport type Y = X;",
  'libs/finance/src/database.ts': reaches('ledger.database'),
  'apps/api/src/service.ts': reaches('ledger.keys'),
  'apps/api/src/nest.ts': uses('@nestjs/common'),
};

test('the linter refuses each way of breaking the import rules, and nothing else', async () => {
  const cwd = await tempDir();
  await copyFile('.oxlintrc.json', join(cwd, '.oxlintrc.json'));
  for (const [path, source] of Object.entries({ ...BROKEN, ...SOUND })) {
    await mkdir(dirname(join(cwd, path)), { recursive: true });
    await writeFile(join(cwd, path), source);
  }
  const { stdout } = spawnSync(resolve('node_modules/.bin/oxlint'), ['--format=json'], { cwd, encoding: 'utf8' });
  const refused = JSON.parse(stdout).diagnostics.map(({ filename }) => filename);
  expect(new Set(refused)).toEqual(new Set(Object.keys(BROKEN)));
});
