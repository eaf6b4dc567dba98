import { once } from 'node:events';
import { createServer } from 'node:http';
import { answerTo, contentTypeOf } from '../support/provider-answers.js';

export { ANSWER, CHAT_USAGE } from '../support/provider-answers.js';

/**
 * Stands in for every provider. Each entry of `script` decides one request: a status, `'reset'`, `'hang'`, `'cut'`
 * (breaks off after the first piece), a promise (holds back all but the first piece until it resolves), or a function from
 * the request's body to `{ answer, status, headers, step, first }`, where `first` pieces go before `step`.
 * `otherwise` is the entry for when the script has run out.
 */
export async function startProvider() {
  const provider = { url: '', requests: [], script: [], otherwise: undefined, stop };
  const server = createServer(async (request, response) => {
    const text = Buffer.concat(await request.toArray()).toString();
    const body = /^\s*\{/.test(text) ? JSON.parse(text) : {};
    const id = `req_${provider.requests.push({ path: request.url, body, text, headers: request.headers })}`;
    const entry = provider.script.shift() ?? provider.otherwise;
    const reply = typeof entry === 'function' ? entry(body) : { step: entry };
    const { step, status = 200, headers, answer = answerTo(request.url, body), first = 1 } = reply;
    if (step === 'reset') return request.socket.destroy();
    if (step === 'hang') return;
    if (typeof step === 'number') {
      response.writeHead(step, { 'content-type': 'application/json', 'retry-after-ms': '10', 'x-request-id': id });
      return response.end(JSON.stringify({ error: { message: 'From the provider' } }));
    }
    const json = JSON.stringify(answer);
    const pieces = (Array.isArray(answer) ? answer : [json.slice(0, 20), json.slice(20)]).map((it) => Buffer.from(it));
    response.writeHead(status, { 'content-type': contentTypeOf(answer), 'x-request-id': id, ...headers });
    await new Promise((resolve) => response.write(Buffer.concat(pieces.slice(0, first)), resolve));
    if (step === 'cut') return request.socket.end();
    await step;
    response.end(Buffer.concat(pieces.slice(first)));
  });
  function stop() {
    server.closeAllConnections();
    server.close();
  }
  await once(server.listen(0, '127.0.0.1'), 'listening');
  provider.url = `http://127.0.0.1:${server.address().port}`;
  return provider;
}
