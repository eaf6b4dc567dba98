import { Module } from '@nestjs/common';
import { PriceService } from '#ledger/control/prices';
import { onLedger } from '../ledger.module.js';
import { PricesController } from './prices.controller.js';
import { PolicyController } from './policy.controller.js';
import { KeysController } from './keys.controller.js';
import { OverridesController } from './overrides.controller.js';

/** What an admin controls: the policy, prices, keys, grants and halts. */
@Module({
  controllers: [PolicyController, KeysController, OverridesController, PricesController],
  providers: [onLedger(PriceService)],
})
export class PolicyModule {}
