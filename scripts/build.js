// Installs the npm packages if they are missing or stale, and builds dist. It runs before either exists, so it is plain
// JavaScript and imports only Node. With --if-stale, a build that is newer than its sources is left alone.
// With --install-only, nothing is built.
import { spawnSync } from 'node:child_process';
import { chmodSync, existsSync, readdirSync, readFileSync, rmSync, statSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

process.chdir(join(import.meta.dirname, '..'));

const COMPILER = 'node_modules/typescript/bin/tsc';
const STAMP = 'dist/.built';
const SOURCE_FOLDERS = ['apps', 'libs', 'bench'];

const readJson = (path) => JSON.parse(readFileSync(path, 'utf8'));
const pathsIn = (folder) =>
  existsSync(folder) ? [folder, ...readdirSync(folder, { recursive: true }).map((name) => join(folder, name))] : [];

function run(command, args) {
  // Standard output is left to the command that asked for the build, such as `npm pack --json`.
  const { status, error } = spawnSync(command, args, { stdio: ['ignore', process.stderr, process.stderr] });
  if (error) throw error;
  if (status !== 0) process.exit(status ?? 1);
}

function installPackages({ dev }) {
  const missing = Object.entries(readJson('package-lock.json').packages).some(([path, wanted]) => {
    if (path === '' || wanted.optional || (!dev && (wanted.dev || wanted.devOptional))) return false;
    const manifest = join(path, 'package.json');
    return !existsSync(manifest) || readJson(manifest).version !== wanted.version;
  });
  if (!missing) return;
  console.error('Installing the npm packages.');
  // npm hands its own options down to scripts, and these packages belong here whatever they were.
  const here = ['--global=false', '--location=project', '--dry-run=false', `--prefix=${process.cwd()}`];
  run('npm', ['ci', '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund', ...here]);
}

function isStale() {
  if (!existsSync(STAMP)) return true;
  const builtAt = statSync(STAMP).mtimeMs;
  // Folders count too: deleting a file changes only its folder's time.
  const inputs = ['package.json', 'package-lock.json', 'tsconfig.json', ...SOURCE_FOLDERS.flatMap(pathsIn)];
  return inputs.some((path) => statSync(path).mtimeMs > builtAt);
}

function build() {
  console.error('Building.');
  const startedAt = new Date();
  rmSync(STAMP, { force: true });
  // The compiler never deletes what it made from a source that is now gone.
  for (const output of pathsIn('dist').filter((path) => /(?<!console\/main)\.(js|d\.ts)$/.test(path))) {
    if (!existsSync(output.slice('dist/'.length).replace(/\.(js|d\.ts)$/, '.ts'))) rmSync(output);
  }
  run(process.execPath, [COMPILER]);
  run(process.execPath, ['apps/console/build.js']);
  for (const bin of Object.values(readJson('package.json').bin).filter(existsSync)) chmodSync(bin, 0o755);
  writeFileSync(STAMP, '');
  utimesSync(STAMP, startedAt, startedAt);
}

const { npm_lifecycle_event: script, npm_config_omit: omit = '', NODE_ENV } = process.env;
const packing = ['pack', 'publish'].includes(process.env.npm_command);
if (process.argv.includes('--install-only')) {
  installPackages({ dev: true });
} else if (
  script === 'prepare' &&
  !packing &&
  !existsSync(COMPILER) &&
  (omit.includes('dev') || NODE_ENV === 'production')
) {
  console.error('Not building: the development packages were left out. `npm run build` installs them and builds.');
} else {
  const stale = !process.argv.includes('--if-stale') || isStale();
  // In `prepare`, npm has usually just installed them in its own way.
  if (script !== 'prepare' || !existsSync(COMPILER)) installPackages({ dev: stale || script === 'test' });
  if (stale) build();
}
