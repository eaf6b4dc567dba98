import { Semaphore } from '#postgres/semaphore';

const BODY_BYTES = 96 << 20;
/** No body counts for more, so each fits in one party's share. */
const MAX_WEIGHT = 32 << 20;

/** Shares out the bytes of request bodies that a node holds at once. */
export class BodyRoom {
  private readonly bytes = new Semaphore(BODY_BYTES, 'large requests');

  /** Settles at the party's turn. The room is then taken until the promise that `held` gives has settled. */
  take(party: string, bytes: number, held: () => Promise<void>): Promise<void> {
    return new Promise((resolve, reject) => {
      const hold = (): Promise<void> => {
        resolve();
        return held();
      };
      this.bytes.run(hold, party, Math.min(bytes, MAX_WEIGHT)).catch(reject);
    });
  }
}
