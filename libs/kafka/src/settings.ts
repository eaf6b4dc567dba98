import { readFileSync } from 'node:fs';
import type { ConnectionOptions } from 'node:tls';

export const EVENTS_TOPIC = 'earmark.events';
export const USAGE_TOPIC = 'earmark.usage';
export const DEAD_TOPIC = 'earmark.usage.dead';

const MECHANISMS = ['plain', 'scram-sha-256', 'scram-sha-512', 'oauthbearer'] as const;

interface PasswordSettings {
  readonly mechanism: Exclude<(typeof MECHANISMS)[number], 'oauthbearer'>;
  readonly username: string;
  readonly password: string;
}

export interface OAuthSettings {
  readonly mechanism: 'oauthbearer';
  readonly tokenUrl: string;
  readonly clientId: string;
  readonly clientSecret: string;
  readonly scope: string | undefined;
  /** Each is `NAME=VALUE`. */
  readonly extensions: readonly string[];
}

export interface KafkaSettings {
  readonly brokers: readonly string[];
  readonly tls?: ConnectionOptions | undefined;
  readonly sasl?: PasswordSettings | OAuthSettings | undefined;
  /** Further usage topics, each with the only tenant that its writers can report for. */
  readonly tenantTopics?: ReadonlyMap<string, string> | undefined;
}

type Environment = Readonly<Record<string, string | undefined>>;

const listOf = (value = ''): string[] => value.split(',').flatMap((item) => item.trim() || []);

function tlsOf(env: Environment, byDefault: boolean): ConnectionOptions | undefined {
  const [ca, cert, key] = ['CA', 'CERT', 'KEY'].map((part) => {
    const path = env[`EARMARK_KAFKA_TLS_${part}`];
    return path ? readFileSync(path) : undefined;
  });
  const wanted = env.EARMARK_KAFKA_TLS?.toLowerCase() || String(byDefault || !!(ca ?? cert ?? key));
  if (wanted !== 'true' && wanted !== 'false') throw new Error('EARMARK_KAFKA_TLS must be "true" or "false".');
  return wanted === 'true' ? { ca, cert, key } : undefined;
}

function oauthOf(env: Environment): OAuthSettings {
  const [tokenUrl = '', clientId, clientSecret, scope, listed] = [
    'URL',
    'CLIENT_ID',
    'CLIENT_SECRET',
    'SCOPE',
    'EXTENSIONS',
  ].map((part) => env[`EARMARK_KAFKA_OAUTH_${part}`]);
  if (!/^https?:/.test(tokenUrl) || !URL.canParse(tokenUrl))
    throw new Error('OAUTHBEARER needs EARMARK_KAFKA_OAUTH_URL, the address of a token endpoint.');
  if (!clientId || !clientSecret)
    throw new Error('OAUTHBEARER needs EARMARK_KAFKA_OAUTH_CLIENT_ID and EARMARK_KAFKA_OAUTH_CLIENT_SECRET.');
  const extensions = listOf(listed);
  if (!extensions.every((pair) => /^[a-z]+=[ -~]+$/i.test(pair)))
    throw new Error('EARMARK_KAFKA_OAUTH_EXTENSIONS must be a list of NAME=VALUE, separated by commas.');
  return { mechanism: 'oauthbearer', tokenUrl, clientId, clientSecret, scope, extensions };
}

function saslOf(env: Environment): KafkaSettings['sasl'] {
  const { EARMARK_KAFKA_SASL: named, EARMARK_KAFKA_USERNAME: username, EARMARK_KAFKA_PASSWORD: password } = env;
  if (!named && !username && !password && !env.EARMARK_KAFKA_OAUTH_URL) return undefined;
  const mechanism = MECHANISMS.find((known) => known === named?.toLowerCase());
  if (!mechanism) throw new Error(`EARMARK_KAFKA_SASL must be one of ${MECHANISMS.join(', ')}.`);
  if (mechanism === 'oauthbearer') return oauthOf(env);
  if (!username || !password) throw new Error('SASL needs EARMARK_KAFKA_USERNAME and EARMARK_KAFKA_PASSWORD.');
  return { mechanism, username, password };
}

function tenantTopicsOf(value: string | undefined): Map<string, string> {
  const topics = new Map<string, string>();
  for (const pair of listOf(value)) {
    const [, topic, tenantId] = /^([\w.-]{1,249})=(\P{Cc}{1,256})$/u.exec(pair) ?? [];
    if (!topic || !tenantId || topics.has(topic) || topic === EVENTS_TOPIC || topic === DEAD_TOPIC)
      throw new Error(
        `EARMARK_KAFKA_TENANT_TOPICS: "${pair}" must be TOPIC=TENANT, with a topic that has no other use.`,
      );
    topics.set(topic, tenantId);
  }
  return topics;
}

/** Undefined if Kafka is not in use. */
export function kafkaSettings(env: Environment): KafkaSettings | undefined {
  const brokers = listOf(env.EARMARK_KAFKA_BROKERS);
  if (brokers.length === 0) return undefined;
  const malformed = brokers.find((broker) => !(Number(/^[\w.-]+:(\d+)$/.exec(broker)?.[1]) < 65_536));
  if (malformed) throw new Error('EARMARK_KAFKA_BROKERS must be a list of HOST:PORT, separated by commas.');
  const sasl = saslOf(env);
  // A password goes out unencrypted only when the operator says so.
  const tls = tlsOf(env, sasl !== undefined);
  return { brokers, sasl, tls, tenantTopics: tenantTopicsOf(env.EARMARK_KAFKA_TENANT_TOPICS) };
}
