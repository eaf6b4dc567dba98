import type { Verifier, Finding } from './verifier.js';

const MAX_GAPS = 1000;

/** The log has every position from 1 to its last. */
export function positionsVerifier(): Verifier {
  const gaps: Finding[] = [];
  let last = 0;
  return {
    read(events) {
      for (const { position } of events) {
        const [from, to] = [last + 1, position - 1];
        if (from <= to && gaps.length < MAX_GAPS)
          gaps.push({
            check: 'positions',
            message: `The log lacks the events from position ${from} to ${to}.`,
            from,
            to,
          });
        last = position;
      }
    },
    findings: () => gaps,
  };
}
