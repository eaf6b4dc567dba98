import { spawnSync } from 'node:child_process';
import { accessSync, constants, existsSync, readdirSync } from 'node:fs';
import { delimiter, join, resolve } from 'node:path';

export interface Program {
  title: string;
  /** Any one of these will do. */
  commands: string[];
  apt: string;
  brew: string;
  /** The system service that the apt package turns on, and that a private server has no use for. */
  service?: string;
}

export const PROGRAMS = {
  // Not `postgres`: some systems put that on PATH without the programs that belong with it.
  postgres: {
    title: 'Postgres',
    commands: ['initdb'],
    apt: 'postgresql',
    brew: 'postgresql@17',
    service: 'postgresql',
  },
  redis: {
    title: 'Redis',
    commands: ['redis-server', 'valkey-server'],
    apt: 'redis-server',
    brew: 'redis',
    service: 'redis-server',
  },
  kcat: { title: 'kcat', commands: ['kcat', 'kafkacat'], apt: 'kcat', brew: 'kcat' },
  chromium: {
    title: 'Chromium',
    commands: ['chromium', 'chromium-browser', 'google-chrome', 'Google Chrome', 'Chromium'],
    apt: 'chromium',
    brew: 'google-chrome',
  },
} satisfies Record<string, Program>;

/** What it takes to run the stores that have no URL. */
export function privatePrograms(urls: Record<'databaseUrl' | 'redisUrl', string | undefined>): Program[] {
  return [...(urls.databaseUrl ? [] : [PROGRAMS.postgres]), ...(urls.redisUrl ? [] : [PROGRAMS.redis])];
}

/** Where packages keep programs off PATH: a parent folder, the names in it, and the way from there to the programs. */
const PACKAGE_FOLDERS: [string, RegExp, string][] = [
  ['/usr/lib/postgresql', /^\d/, 'bin'],
  ['/usr', /^pgsql-/, 'bin'],
  ['/opt/homebrew/opt', /^postgresql/, 'bin'],
  ['/usr/local/opt', /^postgresql/, 'bin'],
  ['/home/linuxbrew/.linuxbrew/opt', /^postgresql/, 'bin'],
  ['/Applications', /^(Google Chrome|Chromium)\.app$/, 'Contents/MacOS'],
];

/** Every copy of these commands: those on PATH first, then the packaged ones, newest first. */
export function findCommands(commands: string[]): string[] {
  const packaged = PACKAGE_FOLDERS.filter(([parent]) => existsSync(parent)).flatMap(([parent, names, rest]) =>
    readdirSync(parent)
      .filter((name) => names.test(name))
      .toSorted((a, b) => b.localeCompare(a, 'en', { numeric: true }))
      .map((name) => join(parent, name, rest)),
  );
  const folders = [...(process.env.PATH ?? '').split(delimiter).filter(Boolean), ...packaged];
  return folders.flatMap((folder) => commands.map((command) => resolve(folder, command))).filter(isExecutable);
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

const has = (command: string): boolean => findCommands([command]).length > 0;
const isMissing = ({ commands }: Program): boolean => findCommands(commands).length === 0;
const isRoot = (): boolean => process.getuid?.() === 0;

/** Undefined on a machine with neither apt nor Homebrew. */
function installCommand(programs: Program[]): string[] | undefined {
  if (has('apt-get')) return ['apt-get', 'install', '-y', '--no-install-recommends', ...programs.map(({ apt }) => apt)];
  return has('brew') ? ['brew', 'install', ...programs.map(({ brew }) => brew)] : undefined;
}

const asTyped = (command: string[]): string =>
  (command[0] === 'apt-get' && !isRoot() ? ['sudo', ...command] : command).join(' ');

const missingNotice = (missing: Program[]): string =>
  `Missing on this machine: ${missing.map(({ title }) => title).join(', ')}.`;

/** Installs nothing. The error names what is missing, and gives the command that installs it, then the `alternatives`. */
export function requirePrograms(programs: Program[], ...alternatives: string[]): void {
  const missing = programs.filter(isMissing);
  if (missing.length === 0) return;
  const command = installCommand(missing);
  const advice = command
    ? `Run this, and try again:\n  ${asTyped(command)}`
    : "Install with the system's package manager, and try again.";
  throw new Error([`${missingNotice(missing)} ${advice}`, ...alternatives].join('\n'));
}

/** The program's path. */
export function requireProgram(program: Program): string {
  requirePrograms([program]);
  return findCommands(program.commands)[0] as string;
}

function installWithApt(command: string[], missing: Program[]): void {
  // Without a terminal, sudo must fail rather than wait for a password.
  const sudo = isRoot() ? [] : process.stdin.isTTY ? ['sudo'] : ['sudo', '-n'];
  const asRoot = (words: string[]): boolean => run([...sudo, 'env', 'DEBIAN_FRONTEND=noninteractive', ...words]);
  const newServices = missing.flatMap(({ service }) =>
    service && !existsSync(`/lib/systemd/system/${service}.service`) ? [service] : [],
  );
  // One unreachable source fails the update, and the packages may well come from another.
  asRoot(['apt-get', 'update', '-qq']);
  if (!asRoot(command) || newServices.length === 0 || !has('systemctl')) return;
  asRoot(['systemctl', 'disable', ...(existsSync('/run/systemd/system') ? ['--now'] : []), ...newServices]);
}

/** Only for someone who has asked for it. If a program is still missing afterwards, it throws as `requirePrograms` does. */
export function installMissing(programs: Program[]): void {
  const missing = programs.filter(isMissing);
  const command = missing.length > 0 && installCommand(missing);
  if (command) {
    process.stderr.write(`${missingNotice(missing)} Installing with: ${asTyped(command)}\n`);
    if (command[0] === 'apt-get') installWithApt(command, missing);
    else run(command);
  }
  requirePrograms(missing);
}

function run([command = '', ...args]: string[]): boolean {
  return spawnSync(command, args, { stdio: ['inherit', process.stderr, process.stderr] }).status === 0;
}
