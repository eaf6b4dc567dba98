import { Earmark } from '#client/earmark';
import type { Bench } from './part.js';
import { alternate, ratio, type Row } from './report.js';
import { tenantName } from './workload.js';

const PROMPT_BYTES = 400_000;
const CALLERS = 16;
const TURN = `Here is the function that failed:\n\n\tif (total > limit) throw new Error("over by " + (total - limit));\n\nThe budget was spent before the end of the month, so the last few calls were turned away. `;
const ANSWER = JSON.stringify({ model: 'model-small', choices: [], usage: { prompt_tokens: 9, completion_tokens: 1 } });

function prompt(messageBytes: number): Buffer {
  const content = TURN.repeat(Math.round(messageBytes / JSON.stringify(TURN).length));
  const messages = Array.from({ length: PROMPT_BYTES / messageBytes }, () => ({ role: 'user', content }));
  return Buffer.from(JSON.stringify({ model: 'model-small', messages, max_completion_tokens: 100 }));
}

/** This process's CPU time for one call, in microseconds. */
async function cpuPerCall(seconds: number, call: () => unknown): Promise<number> {
  const [before, endMs] = [process.cpuUsage(), performance.now() + seconds * 1000];
  let calls = 0;
  const loop = async (): Promise<void> => {
    for (; performance.now() < endMs; calls++) await call();
  };
  await Promise.all(Array.from({ length: CALLERS }, loop));
  const { user, system } = process.cpuUsage(before);
  return (user + system) / calls;
}

/** All that the `fetch` wrapper does for a large prompt, its requests to Earmark included. The provider answers from memory. */
export async function* wrapper({ earmark: service, pace }: Bench): AsyncGenerator<Row> {
  const earmark = new Earmark({ url: service.urls, key: service.adminKey, tenantId: tenantName(0) });
  const headers = { 'content-type': 'application/json' };
  const provider = (): Promise<Response> => Promise.resolve(new Response(ANSWER, { headers }));
  const governed = earmark.fetch({ fetch: provider, subject: { user_id: 'user-0' } });
  for (const messageBytes of [PROMPT_BYTES, 2000]) {
    const body = prompt(messageBytes);
    const call = async (): Promise<void> => {
      const response = await governed('http://127.0.0.1/v1/chat/completions', { method: 'POST', headers, body });
      const text = await response.text();
      if (!response.ok) throw new Error(text);
    };
    const { wrapped, 'decoding and parsing': parsed } = await alternate(pace, {
      wrapped: (seconds) => cpuPerCall(seconds, call),
      'decoding and parsing': (seconds) => cpuPerCall(seconds, () => JSON.parse(body.toString())),
    });
    const shape = messageBytes === PROMPT_BYTES ? 'one message' : `${PROMPT_BYTES / messageBytes} messages`;
    yield ratio(`The wrapper's CPU for 400 kB in ${shape}`, wrapped, parsed, { atMost: 2 }, ' µs');
  }
  await earmark.close();
}
