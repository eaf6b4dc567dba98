import { Controller, Header, Inject, Req } from '@nestjs/common';
import { z } from 'zod';
import { type Key, key, keyBody } from '#contracts/control';
import { Fault } from '#contracts/problem';
import { authorOf } from '#domain/policy/caller';
import { createKey, describeKey, revokeKey } from '#ledger/control/keys';
import { Ledger } from '#ledger/ledger';
import { type Call, Endpoint } from '../http/endpoint.js';
import { bodyWithTenant, tenantQuery, tenantTest } from '../http/tenant.js';

@Controller()
export class KeysController {
  constructor(@Inject(Ledger) private readonly ledger: Ledger) {}

  @Endpoint({
    method: 'POST',
    path: '/v1/keys',
    roles: [],
    status: 201,
    body: keyBody,
    query: tenantQuery,
    response: key.extend({ key: z.string() }),
    summary: 'Create a key, which is shown this once',
  })
  @Header('cache-control', 'no-store')
  create(@Req() call: Call): Promise<Key> {
    return createKey(this.ledger.log, bodyWithTenant(call, keyBody), authorOf(call.caller));
  }

  @Endpoint({
    method: 'GET',
    path: '/v1/keys',
    roles: [],
    query: tenantQuery,
    response: z.object({ keys: z.array(key) }),
    summary: 'List the keys',
  })
  list(@Req() call: Call): { keys: Key[] } {
    const isNamed = tenantTest(call);
    const keys = [...this.ledger.log.control.keys.values()];
    return { keys: keys.filter(({ tenantId }) => isNamed(tenantId)).map(describeKey) };
  }

  @Endpoint({
    method: 'GET',
    path: '/v1/me',
    roles: ['reader', 'service', 'finance'],
    response: key,
    summary: 'Describe the key in use',
  })
  me(@Req() { caller }: Call): Key {
    return describeKey(caller);
  }

  @Endpoint({
    method: 'DELETE',
    path: '/v1/keys/:key_id',
    roles: [],
    query: tenantQuery,
    response: key,
    summary: 'Revoke a key on every node',
  })
  revoke(@Req() call: Call): Promise<Key> {
    const [{ log }, { key_id: keyId = '' }] = [this.ledger, call.params];
    if (!tenantTest(call)(log.control.keysById.get(keyId)?.tenantId))
      throw new Fault('not_found', `This tenant has no key "${keyId}".`);
    return revokeKey(log, keyId, authorOf(call.caller));
  }
}
