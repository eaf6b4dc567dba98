import type { VNode } from 'preact';
import { Card } from './card.js';
import { useConsole } from './context.js';
import { count, words } from './format.js';
import { Link } from './link.js';
import { type Loading, useLoading } from './loading.js';
import { Badge, cellsOf, type Column, Table, type Tone } from './table.js';

interface Readiness {
  readonly status: 'ready' | 'degraded' | 'unready';
  readonly checks: Record<string, string>;
}

interface Reader {
  readonly name: string;
  readonly position: number;
  readonly lag: number;
  readonly state: 'running' | 'failing' | 'stuck' | 'stopped';
}

/** A reader works in steps, so it is always a little behind a busy log. */
const CURRENT_LAG = 10_000;

const LIGHTS: Record<Readiness['status'], [Tone, string]> = {
  ready: ['good', 'Healthy'],
  degraded: ['warn', 'Degraded'],
  unready: ['bad', 'Not ready'],
};

const CHECKS: Column<[string, string]>[] = [
  { heading: 'Check', value: ([name]) => words(name) },
  {
    heading: 'State',
    value: ([, finding]) => (finding === 'ok' ? 'ok' : 'failing'),
    show: ([, finding]) => (finding === 'ok' ? <Badge tone="good">OK</Badge> : <Badge tone="bad">Failing</Badge>),
  },
  { heading: 'Finding', value: ([, finding]) => (finding === 'ok' ? '—' : finding) },
];

function stateOf({ state, lag }: Reader): [Tone, string] {
  if (state !== 'running') return ['bad', state];
  return lag > CURRENT_LAG ? ['warn', 'behind'] : ['good', 'current'];
}

const READERS: Column<Reader>[] = [
  { heading: 'Reader', value: ({ name }) => name },
  {
    heading: 'State',
    value: (reader) => stateOf(reader)[1],
    show: (reader) => <Badge tone={stateOf(reader)[0]}>{words(stateOf(reader)[1])}</Badge>,
  },
  { heading: 'Position', value: ({ position }) => position, numeric: count },
  { heading: 'Events to read', value: ({ lag }) => lag, numeric: count },
];

function useReadiness(): Loading<Readiness> {
  const { get } = useConsole();
  return useLoading('', () => get<Readiness>('readyz'));
}

export function HealthLight(): VNode | null {
  const { value, error } = useReadiness();
  const [tone, text] = error ? (['bad', 'No answer'] as const) : value ? LIGHTS[value.status] : [];
  if (!tone) return null;
  return (
    <Link to={{ view: 'health' }}>
      <Badge tone={tone}>{text}</Badge>
    </Link>
  );
}

function Readers(): VNode {
  const { get } = useConsole();
  return (
    <Card
      title="Readers of the log"
      loading={useLoading('', () => get<{ readers: Reader[] }>('v1/readers'))}
      csv={({ readers }) => cellsOf(READERS, readers)}
      empty={['No reader has started', 'Spend reports, expiry and alerts need a worker to be running.']}
    >
      {({ readers }) => <Table columns={READERS} rows={readers} />}
    </Card>
  );
}

export function Health(): VNode {
  const { me } = useConsole();
  return (
    <div class="pair">
      <Card
        title="Stores and checks"
        loading={useReadiness()}
        csv={({ checks }) => cellsOf(CHECKS, Object.entries(checks))}
        empty={['No checks', 'This node reports none.']}
      >
        {({ checks }) => <Table columns={CHECKS} rows={Object.entries(checks)} />}
      </Card>
      {me.role !== 'service' && <Readers />}
    </div>
  );
}
