import { hash } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { Controller, Req, Res } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { LRUCache } from 'lru-cache';
import { Fault } from '#contracts/problem';
import { type Call, Endpoint } from '../http/endpoint.js';

const FOLDER = join(createRequire(import.meta.url).resolve('#package'), '../dist/apps/console');

const TYPES = new Map([
  ['html', 'text/html; charset=utf-8'],
  ['js', 'text/javascript; charset=utf-8'],
  ['css', 'text/css; charset=utf-8'],
  ['txt', 'text/plain; charset=utf-8'],
  ['svg', 'image/svg+xml'],
  ['woff2', 'font/woff2'],
]);

/** The page holds a key. It runs only its own script, talks only to its own origin, and cannot write text as HTML. */
const HEADERS = {
  'content-security-policy': [
    ...['script', 'style', 'font', 'img', 'connect'].map((kind) => `${kind}-src 'self'`),
    ...['default-src', 'base-uri', 'form-action', 'frame-ancestors', 'trusted-types'].map((name) => `${name} 'none'`),
    "require-trusted-types-for 'script'",
  ].join('; '),
  'x-content-type-options': 'nosniff',
  'referrer-policy': 'no-referrer',
  'cache-control': 'no-cache',
};

async function load(name: string): Promise<{ bytes: Buffer; type: string; etag: string }> {
  const type = TYPES.get(/^[\w-]+\.(\w+)$/.exec(name)?.[1] ?? '');
  const bytes = type && (await readFile(join(FOLDER, name)).catch(() => undefined));
  if (!bytes) throw new Fault('not_found', 'The console has no such file. From source, "npm run build" builds it.');
  return { bytes, type, etag: `"${hash('sha256', bytes, 'base64url')}"` };
}

@Controller()
export class ConsoleController {
  private readonly files = new LRUCache({ max: 100, fetchMethod: load, ignoreFetchAbort: true });

  @Endpoint({ method: 'GET', path: '/', roles: 'public', summary: 'The console' })
  page(@Req() call: Call, @Res() reply: FastifyReply): Promise<void> {
    return this.send(call, reply, 'index.html');
  }

  @Endpoint({ method: 'GET', path: '/console/:file', roles: 'public', summary: "The console's script, style and font" })
  asset(@Req() call: Call, @Res() reply: FastifyReply): Promise<void> {
    return this.send(call, reply, call.params.file ?? '');
  }

  private async send({ headers }: Call, reply: FastifyReply, name: string): Promise<void> {
    const file = await this.files.forceFetch(name);
    reply.headers({ ...HEADERS, etag: file.etag });
    if (headers['if-none-match'] === file.etag) void reply.code(304).send();
    else void reply.type(file.type).send(file.bytes);
  }
}
