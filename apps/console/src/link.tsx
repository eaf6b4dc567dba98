import type { ComponentChildren, VNode } from 'preact';
import { useConsole } from './context.js';
import type { Changes } from './view-state.js';

interface LinkProps {
  readonly to: Changes;
  readonly current?: boolean;
  readonly label?: string;
  readonly children: ComponentChildren;
}

export function Link({ to, current, label, children }: LinkProps): VNode {
  const { viewState } = useConsole();
  const follow = (event: MouseEvent): void => {
    if (event.metaKey || event.ctrlKey || event.shiftKey) return;
    event.preventDefault();
    viewState.go(to);
    if ('view' in to) scrollTo(0, 0);
  };
  return (
    <a href={viewState.href(to)} onClick={follow} aria-current={current ? 'page' : undefined} aria-label={label}>
      {children}
    </a>
  );
}
