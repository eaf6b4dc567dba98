import { type CustomTransportStrategy, Server } from '@nestjs/microservices';
import type { BackgroundJobs } from '#ledger/projections/background-jobs';

/** The event log as a Nest transport: the microservice leads its duties for as long as it listens. */
export class DutyTransport extends Server implements CustomTransportStrategy {
  constructor(private readonly duties: BackgroundJobs) {
    super();
  }

  listen(listening: () => void): void {
    this.duties.start();
    listening();
  }

  close(): Promise<void> {
    return this.duties.stop();
  }

  /** It has no connection whose state could change. */
  on(): void {}

  unwrap<Underlying>(): Underlying {
    return this.duties as Underlying;
  }
}
