import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { atEndOfFile } from './cleanup.js';

/** The network between a client and a server on loopback. Its `url` is the server's, with another port. */
export async function tcpProxy(serverUrl) {
  const url = new URL(serverUrl);
  let target = Number(url.port);
  const clients = new Set();
  const silent = new WeakSet();
  let doomed;
  let held;
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ host: '127.0.0.1', port: target, noDelay: true });
    const send = (step) => (held ? held.push(step) : step());
    let onReply;
    clients.add(client);
    client.on('data', (chunk) => {
      if (silent.has(client)) return;
      if (doomed?.matches(chunk)) [onReply, doomed] = [doomed.resolve, undefined];
      send(() => upstream.write(chunk));
    });
    client.on('close', () => (clients.delete(client), send(() => upstream.end())));
    upstream.on('data', (chunk) =>
      onReply ? (client.destroy(), onReply()) : silent.has(client) || client.write(chunk),
    );
    upstream.on('close', () => silent.has(client) || client.destroySoon());
    for (const socket of [client, upstream]) socket.on('error', () => undefined);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  url.hostname = '127.0.0.1';
  url.port = server.address().port;
  const proxy = {
    url: url.href.replace(/\/$/, ''),
    /** The next request that contains the text arrives, and its connection is cut instead of answered. */
    loseReplyTo: (text) => new Promise((resolve) => (doomed = { matches: (chunk) => chunk.includes(text), resolve })),
    /** Requests pile up until `deliver`. */
    hold: () => void (held ??= []),
    deliver() {
      const steps = held ?? [];
      held = undefined;
      for (const step of steps) step();
    },
    /** The open connections carry nothing more, and are never closed. New ones work. */
    silence: () => clients.forEach((client) => silent.add(client)),
    cut: () => clients.forEach((client) => client.destroy()),
    /** As when a name is moved to another server. */
    pointTo(otherUrl) {
      target = Number(new URL(otherUrl).port);
      proxy.cut();
    },
  };
  atEndOfFile(() => (proxy.deliver(), proxy.cut(), server.close()));
  return proxy;
}
