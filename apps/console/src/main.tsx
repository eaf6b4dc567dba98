import { render, type VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { Key } from '#contracts/control';
import { ApiError, get, type Query, type Session, storedKey, storeKey } from './session.js';
import { Shell } from './shell.js';
import { SignIn } from './sign-in.js';

type State = { session?: Session; problem?: string } | 'opening';

function Console(): VNode | null {
  const [state, setState] = useState<State>('opening');
  const signOut = (problem?: string): void => {
    storeKey(undefined);
    setState({ problem });
  };
  const signIn = async (key: string | undefined): Promise<void> => {
    if (!key) return signOut();
    const read = <Answer,>(path: string, query?: Query): Promise<Answer> =>
      get<Answer>(key, path, query).catch((error: unknown) => {
        // The answer may come after another key has signed in.
        if (error instanceof ApiError && error.status === 401 && storedKey() === key) signOut(error.message);
        throw error;
      });
    try {
      const me = await read<Key>('v1/me');
      storeKey(key);
      setState({ session: { me, get: read } });
    } catch (error) {
      setState({ problem: (error as Error).message });
    }
  };
  useEffect(() => {
    const open = (): void => void signIn(storedKey());
    open();
    addEventListener('hashchange', open);
  }, []);
  if (state === 'opening') return null;
  if (!state.session) return <SignIn problem={state.problem} onKey={(key) => void signIn(key)} />;
  return <Shell key={state.session.me.key_id} session={state.session} onSignOut={() => signOut()} />;
}

render(<Console />, document.getElementById('console') as HTMLElement);
