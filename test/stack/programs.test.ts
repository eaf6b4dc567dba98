import { existsSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { findCommands, installMissing, requireProgram } from '#stack/programs';
import { cli } from '../support/cli.js';
import { tempDir } from '../support/servers.js';

const WIDGET = { title: 'Widget', commands: ['widgetd'], apt: 'widget-server', brew: 'widget', service: 'widget' };
const INSTALLS = 'case "$1" in install) echo > "$PATH/widgetd"; /bin/chmod +x "$PATH/widgetd";; esac';

afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

/** Makes these scripts the only programs on PATH, and records their calls and what is said around them. */
async function machineWith(scripts) {
  const dir = await tempDir();
  const log = join(dir, 'log');
  const note = (line) => writeFileSync(log, line, { flag: 'a' });
  symlinkSync(findCommands(['env'])[0], join(dir, 'env'));
  writeFileSync(join(dir, 'sudo'), '#!/bin/sh\n[ "$1" = -n ] && shift\nexec "$@"', { mode: 0o755 });
  for (const [name, body] of Object.entries(scripts)) {
    writeFileSync(join(dir, name), `#!/bin/sh\necho ${name} "$@" >> '${log}'\n${body}`, { mode: 0o755 });
  }
  vi.stubEnv('PATH', dir);
  vi.spyOn(process.stderr, 'write').mockImplementation((line) => (note(line), true));
  return { dir, calls: () => (existsSync(log) ? readFileSync(log, 'utf8').trim().split('\n') : []) };
}

test('a program that is there is not installed', async () => {
  const { dir, calls } = await machineWith({ 'apt-get': INSTALLS, widgetd: '' });
  installMissing([WIDGET]);
  expect(requireProgram(WIDGET)).toBe(join(dir, 'widgetd'));
  expect(calls()).toEqual([]);
});

test('a program that is only required is not installed, and the error gives the command', async () => {
  const { calls } = await machineWith({ 'apt-get': INSTALLS });
  expect(() => requireProgram(WIDGET)).toThrow(/Missing on this machine: Widget.*\n.*apt-get install .*widget-server/);
  expect(calls()).toEqual([]);
});

test('serve installs what its private servers lack only with --install, which npm start passes', async () => {
  const { dir, calls } = await machineWith({ 'apt-get': 'exit 100' });
  const earmark = cli(undefined, { PATH: dir, EARMARK_DATABASE_URL: 'postgresql://127.0.0.1:1/unused' });
  const { code, stderr } = await earmark('serve');
  expect(code).toBe(2);
  expect(stderr).toMatch(/Missing on this machine: Redis\..*\n.*apt-get install .*redis-server\n.*--install/);
  expect(calls()).toEqual([]);
  await earmark('serve', '--install');
  expect(calls()).toContain('apt-get install -y --no-install-recommends redis-server');
  expect(JSON.parse(readFileSync('package.json', 'utf8')).scripts.start).toMatch(/serve --install$/);
});

test('apt installs a missing program after saying so, and its service is turned off', async () => {
  const { dir, calls } = await machineWith({ 'apt-get': INSTALLS, systemctl: '' });
  installMissing([WIDGET]);
  expect(requireProgram(WIDGET)).toBe(join(dir, 'widgetd'));
  expect(calls()).toEqual([
    expect.stringMatching(/^Missing on this machine: Widget\. Installing with: .*widget-server$/),
    'apt-get update -qq',
    'apt-get install -y --no-install-recommends widget-server',
    expect.stringMatching(/^systemctl disable .*widget$/),
  ]);
});

test('Homebrew is used where there is no apt', async () => {
  const { dir, calls } = await machineWith({ brew: INSTALLS });
  installMissing([WIDGET]);
  expect(requireProgram(WIDGET)).toBe(join(dir, 'widgetd'));
  expect(calls().at(-1)).toBe('brew install widget');
});

test('when installing fails, the error gives the command to run', async () => {
  await machineWith({ 'apt-get': 'exit 100' });
  expect(() => installMissing([WIDGET])).toThrow(/Run this.*\n.*apt-get install .*widget-server/);
});

test('with no package manager, the error names what is missing', async () => {
  await machineWith({});
  expect(() => installMissing([WIDGET])).toThrow('Missing on this machine: Widget.');
});
