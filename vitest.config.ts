import { join } from 'node:path';
import { defineConfig } from 'vitest/config';

const UNIT_TESTS = 'test/unit/**/*.test.ts';
/** The long runs go with the peers, since each needs the machine to itself. */
const PEER_TESTS = 'test/{peers,chaos,bench}/**/*.test.ts';
const SERVERS = { globalSetup: 'test/support/global-setup.ts', setupFiles: 'test/support/file-setup.ts' };

export default defineConfig({
  // Without the condition, the tests would run whatever was last built into dist.
  ssr: { resolve: { conditions: ['earmark-source', 'node'] } },
  test: {
    testTimeout: 60_000,
    hookTimeout: 60_000,
    expect: { poll: { timeout: 30_000 } },
    maxWorkers: 2,
    // Hundreds of processes load the same modules.
    env: { NODE_COMPILE_CACHE: join(import.meta.dirname, 'node_modules/.cache/node') },
    projects: [
      { extends: true, test: { name: 'unit', include: [UNIT_TESTS] } },
      {
        extends: true,
        test: { name: 'integration', include: ['test/**/*.test.ts'], exclude: [UNIT_TESTS, PEER_TESTS], ...SERVERS },
      },
      // A hook here may have to install its server first.
      {
        extends: true,
        test: { name: 'peers', include: [PEER_TESTS], testTimeout: 180_000, hookTimeout: 900_000, ...SERVERS },
      },
    ],
  },
});
