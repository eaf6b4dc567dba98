import { Module } from '@nestjs/common';
import { PolicyController } from './policy.controller.js';
import { KeysController } from './keys.controller.js';
import { OverridesController } from './overrides.controller.js';

/** What an admin controls: the policy, keys, grants and halts. */
@Module({ controllers: [PolicyController, KeysController, OverridesController] })
export class PolicyModule {}
