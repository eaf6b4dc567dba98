import type { VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { Role } from '#contracts/control';
import { Budgets } from './budgets.js';
import { ConsoleContext } from './context.js';
import { Filters, RangePicker } from './filters.js';
import { scopeText, words } from './format.js';
import { Health, HealthLight } from './health.js';
import { Link } from './link.js';
import { Operations } from './operations.js';
import { Overview } from './overview.js';
import { useViewState } from './view-state.js';
import { recentAttributes } from './recent-charges.js';
import { Reconciliations } from './reconciliations.js';
import { Refusals } from './refusals.js';
import type { Session } from './session.js';
import { Brand } from './sign-in.js';

interface View {
  readonly name: string;
  readonly Page: () => VNode;
  /** Every role if left out. */
  readonly roles?: readonly Role[];
  readonly filtered?: boolean;
  readonly ranged?: boolean;
}

const READERS = ['reader', 'finance', 'admin'] as const;

const VIEWS: View[] = [
  { name: 'overview', Page: Overview, roles: READERS, filtered: true, ranged: true },
  { name: 'budgets', Page: Budgets, filtered: true },
  { name: 'refusals', Page: Refusals, roles: READERS, filtered: true, ranged: true },
  { name: 'operations', Page: Operations },
  { name: 'reconciliation', Page: Reconciliations, roles: ['finance', 'admin'] },
  { name: 'health', Page: Health },
];

export function Shell({ session, onSignOut }: { session: Session; onSignOut: () => void }): VNode {
  const viewState = useViewState();
  const [attributes, setAttributes] = useState<string[]>([]);
  useEffect(() => void recentAttributes(session).then(setAttributes), [session]);
  const { role, name, tenant_id, pin } = session.me;
  const views = VIEWS.filter(({ roles }) => roles?.includes(role) ?? true);
  const view = views.find((each) => each.name === viewState.get('view')) ?? (views[0] as View);
  const bounds = { ...(tenant_id && { tenant_id }), ...(pin as Record<string, string> | undefined) };
  useEffect(() => void (document.title = `${words(view.name)} · Earmark`), [view]);
  return (
    <ConsoleContext.Provider value={{ ...session, viewState, attributes }}>
      <header class="top">
        <Brand />
        <nav aria-label="Views">
          {views.map((each) => (
            <Link to={{ view: each.name, operation: undefined, of: undefined }} current={each === view}>
              {words(each.name)}
            </Link>
          ))}
        </nav>
        <div class="account">
          <HealthLight />
          <span class="muted" title={name}>
            {words(role)} key
          </span>
          <button onClick={onSignOut}>Sign out</button>
        </div>
      </header>
      <main>
        <div class="title">
          <h1>{words(view.name)}</h1>
          {Object.keys(bounds).length > 0 && <bdi class="muted">{scopeText(bounds)}</bdi>}
          {view.filtered && <Filters />}
          {view.ranged && <RangePicker />}
        </div>
        <view.Page />
      </main>
    </ConsoleContext.Provider>
  );
}
