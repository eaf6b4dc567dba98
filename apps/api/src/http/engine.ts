import { setFlagsFromString } from 'node:v8';

/** Suits V8 to a server that works in batches. */
export function tuneEngine(): void {
  // A batch's objects all live as long as its round trips. V8 takes that for long life and allocates them as old, which
  // costs a sixth more processor time.
  setFlagsFromString('--no-allocation-site-pretenuring');
  // Much of the write path runs once a batch, which Node 20 would be slow to find worth optimising. Later ones lack the flag.
  if (process.versions.node.startsWith('20.')) setFlagsFromString('--interrupt-budget=8000');
  // On a machine with memory to spare, the heap would grow to four times what is live.
  setFlagsFromString('--heap-growing-percent=130');
}
