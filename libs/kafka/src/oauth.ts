import type { Mechanism } from 'kafkajs';
import { z } from 'zod';
import { LoginFailure, rootCause } from './errors.js';
import type { OAuthSettings } from './settings.js';

const TIMEOUT_MS = 5000;

const tokenAnswer = z.object({ access_token: z.string(), expires_in: z.coerce.number().default(60) });

interface Token {
  readonly value: string;
  readonly renewAtMs: number;
  readonly expiresAtMs: number;
}

/** The client credentials grant of RFC 6749. */
async function requestToken({ tokenUrl, clientId, clientSecret, scope }: OAuthSettings): Promise<Token> {
  const askedMs = Date.now();
  const response = await fetch(tokenUrl, {
    method: 'POST',
    headers: { authorization: `Basic ${btoa([clientId, clientSecret].map(encodeURIComponent).join(':'))}` },
    body: new URLSearchParams({ grant_type: 'client_credentials', ...(scope && { scope }) }),
    redirect: 'error',
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const text = await response.text();
  if (!response.ok)
    throw new LoginFailure(
      `The OAuth token endpoint answered ${response.status} ${text.slice(0, 200)}`,
      [400, 401].includes(response.status),
    );
  const { access_token: value, expires_in: seconds } = tokenAnswer.parse(JSON.parse(text));
  return { value, renewAtMs: askedMs + seconds * 500, expiresAtMs: askedMs + seconds * 1000 };
}

/** All connections share one token. It is renewed at half its life, and serves to its end if that fails. */
class Tokens {
  current: Token | undefined;
  private renewal: Promise<Token> | undefined;

  constructor(private readonly settings: OAuthSettings) {}

  async get(): Promise<string> {
    if (this.current && Date.now() < this.current.renewAtMs) return this.current.value;
    try {
      this.current = await (this.renewal ??= requestToken(this.settings).finally(() => (this.renewal = undefined)));
    } catch (error) {
      if (this.current && Date.now() < this.current.expiresAtMs) return this.current.value;
      if (error instanceof LoginFailure) throw error;
      throw new LoginFailure(`The OAuth token endpoint gave no token: ${rootCause(error).message}`, false);
    }
    return this.current.value;
  }
}

/** Protocol bytes begin with their length. */
function withLength(text: string): Buffer {
  const bytes = Buffer.from(`\0\0\0\0${text}`);
  bytes.writeInt32BE(bytes.length - 4);
  return bytes;
}

/** SASL OAUTHBEARER (RFC 7628). kafkajs's own takes a broker's refusal of a token for success. */
export function oauthBearer(settings: OAuthSettings): Mechanism {
  const tokens = new Tokens(settings);
  const response = { decode: (bytes: Buffer) => bytes.subarray(4), parse: String };
  return {
    mechanism: 'oauthbearer',
    authenticationProvider: ({ saslAuthenticate }) => ({
      async authenticate() {
        const fields = ['n,,', `auth=Bearer ${await tokens.get()}`, ...settings.extensions, '', ''];
        const refusal = await saslAuthenticate({
          request: { encode: () => withLength(fields.join('\x01')) },
          response,
        });
        if (!refusal) return;
        tokens.current = undefined;
        throw new LoginFailure(`The broker refused the OAuth token: ${refusal}`, true);
      },
    }),
  };
}
