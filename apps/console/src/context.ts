import { createContext } from 'preact';
import { useContext } from 'preact/hooks';
import type { ViewState } from './view-state.js';
import type { Session } from './session.js';

export interface Context extends Session {
  readonly viewState: ViewState;
  /** Names to offer beside the usual ones. */
  readonly attributes: readonly string[];
}

export const ConsoleContext = createContext(undefined as unknown as Context);

export const useConsole = (): Context => useContext(ConsoleContext);
