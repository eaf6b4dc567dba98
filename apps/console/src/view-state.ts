import { useEffect, useState } from 'preact/hooks';

/** An attribute filter is the parameter `by.NAME`, so that no attribute is mistaken for a setting. */
const FILTER = 'by.';

export type Changes = Readonly<Record<string, string | undefined>>;

/** The current view and its filters. They are stored in the URL, so any view can be bookmarked or shared. */
export class ViewState {
  private readonly params: URLSearchParams;

  constructor(search: string) {
    this.params = new URLSearchParams(search);
  }

  get(name: string): string | undefined {
    return this.params.get(name) || undefined;
  }

  get filters(): Record<string, string> {
    const found = [...this.params].filter(([name, value]) => name.startsWith(FILTER) && value !== '');
    return Object.fromEntries(found.map(([name, value]) => [name.slice(FILTER.length), value]));
  }

  href(changes: Changes): string {
    const params = new URLSearchParams(this.params);
    for (const [name, value] of Object.entries(changes)) {
      if (value) params.set(name, value);
      else params.delete(name);
    }
    return `?${params}`;
  }

  go(changes: Changes): void {
    history.pushState(null, '', this.href(changes));
    dispatchEvent(new PopStateEvent('popstate'));
  }
}

export const filtering = (filters: Changes): Changes =>
  Object.fromEntries(Object.entries(filters).map(([name, value]) => [FILTER + name, value]));

export function useViewState(): ViewState {
  const [viewState, setViewState] = useState(() => new ViewState(location.search));
  useEffect(() => {
    const moved = (): void => setViewState(new ViewState(location.search));
    addEventListener('popstate', moved);
    return () => removeEventListener('popstate', moved);
  }, []);
  return viewState;
}
