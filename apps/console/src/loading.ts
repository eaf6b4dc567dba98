import { useEffect, useState } from 'preact/hooks';

const REFRESH_MS = 15_000;
/** A slow query is refreshed less often: the pause after it is this many times its duration. */
const REST_FACTOR = 10;

export interface Loading<Value> {
  readonly value?: Value | undefined;
  /** With a value too, the value is from before the failure. */
  readonly error?: Error | undefined;
}

/** What made one load fail has usually hit the others too. */
export const reloadAll = (): boolean => dispatchEvent(new Event('reload'));

/** Loads when the key changes, and refreshes while the tab is visible. It never returns the value of an earlier key. */
export function useLoading<Value>(loadKey: unknown, load: () => Promise<Value>): Loading<Value> {
  const asked = JSON.stringify(loadKey);
  const [state, setState] = useState<{ asked?: string; value?: Value | undefined; error?: Error }>({});
  useEffect(() => {
    let current = true;
    let restsUntilMs = 0;
    const refresh = async (): Promise<void> => {
      const startedMs = Date.now();
      restsUntilMs = Infinity;
      const outcome = await load().then(
        (value) => ({ value }),
        (error: Error) => ({ error }),
      );
      restsUntilMs = Date.now() + (Date.now() - startedMs) * REST_FACTOR;
      if (current) setState((old) => ({ asked, value: old.asked === asked ? old.value : undefined, ...outcome }));
    };
    const refreshInView = (): void => void (Date.now() < restsUntilMs || document.hidden || refresh());
    void refresh();
    const timer = setInterval(refreshInView, REFRESH_MS);
    document.addEventListener('visibilitychange', refreshInView);
    addEventListener('reload', refresh);
    return () => {
      removeEventListener('reload', refresh);
      current = false;
      clearInterval(timer);
      document.removeEventListener('visibilitychange', refreshInView);
    };
  }, [asked]);
  return state.asked === asked ? state : {};
}
