import { readdirSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';

export const MIGRATIONS_FOLDER = join(createRequire(import.meta.url).resolve('#package'), '..', 'migrations');

/** In order. Their number is this node's version, which `earmark.require_version` compares with the database's. */
export const MIGRATIONS: readonly string[] = readdirSync(MIGRATIONS_FOLDER)
  .filter((file) => file.endsWith('.sql'))
  .toSorted();
