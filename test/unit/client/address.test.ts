import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { findService } from '#client/address';

const LOCAL = 'http://127.0.0.1:7171';

function besideServe(url = LOCAL) {
  const folder = mkdtempSync(join(tmpdir(), 'earmark-address-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, 'serve.json'), JSON.stringify({ url }));
  writeFileSync(join(folder, 'admin.key'), 'local-admin\n');
  return { EARMARK_DATA_DIR: folder };
}

test('beside a local serve, nothing needs to be set', () => {
  const env = besideServe();
  const local = { urls: [LOCAL], key: 'local-admin' };
  expect(findService({}, env)).toEqual(local);
  expect(findService({}, { ...env, EARMARK_URL: '', EARMARK_KEY: '' })).toEqual(local);
  expect(findService({ url: `${LOCAL}/` }, env)).toEqual(local);
  expect(findService({}, { ...env, EARMARK_KEY: 'mine' })).toEqual({ urls: [LOCAL], key: 'mine' });
});

test('the local admin key is never paired with another address', () => {
  const env = besideServe();
  expect(() => findService({}, { ...env, EARMARK_URL: 'http://127.0.0.1:7172' })).toThrow(/set EARMARK_KEY/);
  expect(() => findService({ url: [LOCAL, 'https://earmark.example'] }, env)).toThrow(/set EARMARK_KEY/);
});

test('a data folder cannot draw a key from the environment to another machine', () => {
  const env = besideServe('https://earmark.example');
  expect(findService({}, { ...env, EARMARK_KEY: 'mine' }).urls).toEqual(['http://127.0.0.1:7070']);
  expect(findService({}, { ...env, EARMARK_ADMIN_KEY: 'mine' }).key).toBe('local-admin');
});

test('options come before the environment, which may list several nodes', () => {
  const env = { EARMARK_URL: 'http://a.example/, https://b.example/earmark/', EARMARK_KEY: 'k\n' };
  expect(findService({}, env)).toEqual({ urls: ['http://a.example', 'https://b.example/earmark'], key: 'k' });
  expect(findService({ url: LOCAL, key: 'given' }, env)).toEqual({ urls: [LOCAL], key: 'given' });
});

test('a wrong setting is named', () => {
  expect(() => findService({ url: 'localhost:7070', key: 'k' })).toThrow(/must be a URL/);
  expect(() => findService({ url: LOCAL, key: 'a\nb' })).toThrow(/check EARMARK_KEY/);
  const env = besideServe();
  writeFileSync(join(env.EARMARK_DATA_DIR, 'serve.json'), '{');
  expect(() => findService({}, env)).toThrow(/serve\.json/);
});
