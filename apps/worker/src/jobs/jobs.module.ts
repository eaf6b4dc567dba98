import {
  type DynamicModule,
  Inject,
  Injectable,
  Module,
  type OnApplicationBootstrap,
  type OnModuleDestroy,
} from '@nestjs/common';
import type { Ledger } from '#ledger/ledger';
import { type BackgroundJob, BackgroundJobs } from '#ledger/projections/background-jobs';

@Injectable()
class JobRunner implements OnApplicationBootstrap, OnModuleDestroy {
  constructor(@Inject(BackgroundJobs) private readonly jobs: BackgroundJobs) {}

  onApplicationBootstrap(): void {
    this.jobs.start();
  }

  onModuleDestroy(): Promise<void> {
    return this.jobs.stop();
  }
}

/** Runs the background jobs for as long as the application lives. */
@Module({ providers: [JobRunner] })
export class JobsModule {
  static register(ledger: Ledger, jobs: readonly BackgroundJob[]): DynamicModule {
    return { module: JobsModule, providers: [{ provide: BackgroundJobs, useValue: new BackgroundJobs(ledger, jobs) }] };
  }
}
