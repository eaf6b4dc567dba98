import { Controller, Header, Inject, Req } from '@nestjs/common';
import { z } from 'zod';
import { type Key, key, keyBody } from '#contracts/control';
import { authorOf } from '#domain/policy/caller';
import { KeyService } from '#ledger/control/keys';
import { type Call, Endpoint } from '../http/endpoint.js';
import { bodyWithTenant, tenantInQuery, tenantQuery, ofNamedTenant } from '../http/tenant.js';

@Controller()
export class KeysController {
  constructor(@Inject(KeyService) private readonly keys: KeyService) {}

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
    return this.keys.create(bodyWithTenant(call, keyBody), authorOf(call.caller));
  }

  @Endpoint({
    method: 'GET',
    path: '/v1/keys',
    roles: [],
    query: tenantQuery,
    response: z.object({ keys: z.array(key) }),
    summary: 'List the keys',
  })
  async list(@Req() call: Call): Promise<{ keys: Key[] }> {
    return { keys: ofNamedTenant(call, await this.keys.list()) };
  }

  @Endpoint({
    method: 'GET',
    path: '/v1/me',
    roles: ['reader', 'service', 'finance'],
    response: key,
    summary: 'Describe the key in use',
  })
  async me(@Req() { caller }: Call): Promise<Key | undefined> {
    return (await this.keys.describe([caller]))[0];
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
    return this.keys.revoke(call.params.key_id ?? '', authorOf(call.caller), tenantInQuery(call));
  }
}
