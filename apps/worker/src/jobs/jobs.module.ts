import { type DynamicModule, Module, type OnApplicationBootstrap, type OnModuleDestroy } from '@nestjs/common';
import type { Ledger } from '#ledger/ledger';
import { type BackgroundJob, BackgroundJobs } from '#ledger/projections/background-jobs';

class JobRunner extends BackgroundJobs implements OnApplicationBootstrap, OnModuleDestroy {
  onApplicationBootstrap(): Promise<void> {
    return this.start();
  }

  onModuleDestroy(): Promise<void> {
    return this.stop();
  }
}

/** Runs the background jobs for as long as the application lives. */
@Module({})
export class JobsModule {
  static register(ledger: Ledger, jobs: readonly BackgroundJob[]): DynamicModule {
    return { module: JobsModule, providers: [{ provide: JobRunner, useValue: new JobRunner(ledger, jobs) }] };
  }
}
