import { expect, onTestFinished, test, vi } from 'vitest';
import { LateReports } from '#client/late-reports';

test('a kept report is sent once, after ten minutes without another', () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const [reports, send] = [new LateReports(), vi.fn()];
  for (let times = 0; times < 2; times++) {
    reports.keep(send);
    vi.advanceTimersByTime(599_999);
  }
  expect(send).not.toHaveBeenCalled();
  expect(process.listeners('beforeExit')).toContain(reports.sendAll);
  vi.advanceTimersByTime(1);
  expect(send).toHaveBeenCalledOnce();
  reports.send(send);
  expect(send).toHaveBeenCalledOnce();
  expect(process.listeners('beforeExit')).not.toContain(reports.sendAll);
});
