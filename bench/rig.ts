import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import pg from 'pg';
import { newSecret } from '#ledger/control/keys';
import { startPostgres } from '#stack/postgres';
import { tether } from '#stack/processes';
import { startRedis } from '#stack/redis';
import type { PrivateServer } from '#stack/server';
import type { Target } from './load.js';
import { policyOf, STANDARD, tenantName, type Workload } from './workload.js';

const built = (path: string): string => fileURLToPath(new URL(path, import.meta.url));
export const CLI = built('../apps/cli/src/main.js');

/** Above this many tenants the caller is a gateway, with one key for all. */
const MAX_TENANT_KEYS = 100;

export interface Process {
  readonly url: string;
  readonly pid: number;
  stop(): Promise<void>;
}

/** Starts a Node program, and waits until it prints its address. */
export async function launch(args: string[], env: NodeJS.ProcessEnv): Promise<Process> {
  const child: ChildProcess = spawn(process.execPath, args, {
    env: { PATH: process.env.PATH, ...env },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  tether(child, 'SIGTERM');
  const exited = once(child, 'exit');
  const url = await new Promise<string>((resolve, reject) => {
    child.stdout?.on('data', (chunk: Buffer) => /http:\S+/.exec(chunk.toString())?.forEach(resolve));
    void exited.then(() => reject(new Error(`${args.join(' ')} ended before it served.`)));
  });
  return { url, pid: child.pid as number, stop: async () => void (child.kill() && (await exited)) };
}

export async function sql<Row extends object>(url: string, text: string, values?: unknown[]): Promise<Row[]> {
  const client = new pg.Client(url);
  await client.connect();
  try {
    return (await client.query<Row>(text, values)).rows;
  } finally {
    await client.end();
  }
}

/** One ledger on the rig's servers, and its nodes. */
export class Service implements Target {
  readonly prefix = '';
  readonly nodes: Process[] = [];
  readonly adminKey = newSecret();
  keys: Target['keys'] = '';

  constructor(
    private readonly rig: Rig,
    readonly databaseUrl: string,
    readonly workload: Workload,
    /** The `earmark` command that its nodes run. */
    private readonly program = CLI,
  ) {}

  get urls(): string[] {
    return this.nodes.map(({ url }) => url);
  }

  get env(): NodeJS.ProcessEnv {
    return {
      EARMARK_DATABASE_URL: this.databaseUrl,
      EARMARK_REDIS_URL: this.rig.redis.url,
      EARMARK_ADMIN_KEY: this.adminKey,
      EARMARK_KEY: this.adminKey,
      EARMARK_URL: this.urls[0],
      EARMARK_LOG_LEVEL: 'warn',
    };
  }

  async addNode(args: string[] = [], env: NodeJS.ProcessEnv = {}): Promise<void> {
    const nodeOptions = process.env.BENCH_NODE_OPTIONS?.split(' ') ?? [];
    this.nodes.push(
      await launch([...nodeOptions, this.program, 'serve', '--port', '0', '--data-dir', this.rig.dir, ...args], {
        ...this.env,
        ...env,
      }),
    );
  }

  async call<Body>(method: string, path: string, body?: unknown): Promise<Body> {
    const response = await fetch(this.urls[0] + path, {
      method,
      headers: { authorization: `Bearer ${this.adminKey}` },
      body: JSON.stringify(body),
    });
    if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${await response.text()}`);
    return (await response.json()) as Body;
  }

  async prepare(): Promise<this> {
    await this.call('PUT', '/v1/policy', policyOf(this.workload));
    const keyFor = async (tenant_id?: string): Promise<string> =>
      (await this.call<{ key: string }>('POST', '/v1/keys', { role: 'service', tenant_id })).key;
    const { tenants } = this.workload;
    this.keys = await (tenants > MAX_TENANT_KEYS
      ? keyFor()
      : Promise.all(Array.from({ length: tenants }, (_, index) => keyFor(tenantName(index)))));
    return this;
  }

  async head(): Promise<number> {
    return Number((await sql<{ head: string }>(this.databaseUrl, 'select earmark.head()'))[0]?.head);
  }

  async quiesce(): Promise<void> {
    const caughtUp = 'select position >= $1 as done from earmark.spend_position';
    for (const head = await this.head(); !(await sql<{ done: boolean }>(this.databaseUrl, caughtUp, [head]))[0]?.done;)
      await sleep(100);
  }

  /** Runs a command of the CLI on this ledger. Throws unless it exits with 0. */
  async cli(...args: string[]): Promise<string> {
    return (await promisify(execFile)(process.execPath, [CLI, ...args], { env: this.env, maxBuffer: 1 << 28 })).stdout;
  }

  async stop(): Promise<void> {
    await Promise.all(this.nodes.splice(0).map((node) => node.stop()));
  }

  /** Whatever was timed must also have been booked rightly. */
  async verifyAndStop(): Promise<void> {
    await this.cli('verify');
    await this.stop();
  }
}

/** A private Postgres and Redis, as `earmark serve` starts them, shared by everything that is compared. */
export class Rig {
  private databases = 0;
  private readonly running: { stop(): Promise<void> }[] = [];

  private constructor(
    readonly dir: string,
    readonly postgres: PrivateServer,
    readonly redis: PrivateServer,
  ) {}

  static async run<Result>(job: (rig: Rig) => Promise<Result>): Promise<Result> {
    const dir = await mkdtemp(join(tmpdir(), 'earmark-bench-'));
    const rig = new Rig(dir, ...(await Promise.all([startPostgres(dir), startRedis(dir)])));
    try {
      const off = await sql<{ name: string }>(
        rig.postgres.url,
        "select name from pg_settings where name in ('fsync', 'synchronous_commit', 'full_page_writes') and setting <> 'on'",
      );
      if (off.length > 0)
        throw new Error(`Postgres is not durable: ${off.map(({ name }) => name).join(', ')} must be on.`);
      return await job(rig);
    } finally {
      await Promise.all(rig.running.map((each) => each.stop()));
      await Promise.all([rig.postgres.stop(), rig.redis.stop()]);
      await rm(dir, { recursive: true, force: true });
    }
  }

  async newDatabase(): Promise<string> {
    const url = new URL(this.postgres.url);
    url.pathname = `bench_${++this.databases}`;
    await sql(this.postgres.url, `create database bench_${this.databases}`);
    return url.href;
  }

  /** A new ledger with one node, which runs the api and the worker. */
  async service(workload = STANDARD, env?: NodeJS.ProcessEnv, program?: string): Promise<Service> {
    const service = new Service(this, await this.newDatabase(), workload, program);
    this.running.push(service);
    await service.addNode([], env);
    return service.prepare();
  }

  async peers(): Promise<Record<'empty' | 'postgres' | 'redis', Target>> {
    const server = await launch([built('peers.js')], {
      DATABASE_URL: await this.newDatabase(),
      REDIS_URL: this.redis.url,
      POOL_SIZE: process.env.BENCH_POOL_SIZE,
    });
    this.running.push(server);
    const keys = Array.from({ length: STANDARD.tenants }, (_, index) => tenantName(index));
    const target = (name: string): Target => ({ urls: [server.url], prefix: `/${name}`, workload: STANDARD, keys });
    return { empty: target('empty'), postgres: target('postgres'), redis: target('redis') };
  }
}
