import { plain } from './output.js';

export type Progress = (done: number, total?: number) => void;

const BAR_WIDTH = 24;
const CLEAR_LINE = '\r\x1b[K';

function describe(done: number, total: number | undefined): string {
  if (!total) return done.toLocaleString('en-US');
  const share = Math.min(1, done / total);
  const bar = '#'.repeat(Math.floor(share * BAR_WIDTH)).padEnd(BAR_WIDTH, '.');
  return `[${bar}] ${Math.floor(share * 100)}% ${done.toLocaleString('en-US')} of ${total.toLocaleString('en-US')}`;
}

/** Shows a bar on standard error while the job runs. Where that is no terminal, it is a line every five seconds. */
export async function withProgress<Result>(label: string, job: (update: Progress) => Promise<Result>): Promise<Result> {
  const { stderr } = process;
  let shownAtMs = performance.now();
  try {
    return await job((done, total) => {
      if (performance.now() - shownAtMs < (stderr.isTTY ? 100 : 5000)) return;
      shownAtMs = performance.now();
      const line = `${plain(label)} ${describe(done, total)}`;
      stderr.write(stderr.isTTY ? CLEAR_LINE + line.slice(0, (stderr.columns || 80) - 1) : `${line}\n`);
    });
  } finally {
    if (stderr.isTTY) stderr.write(CLEAR_LINE);
  }
}
