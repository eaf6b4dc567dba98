import type { VNode } from 'preact';
import type { ReservationDetail } from '#contracts/answers';
import type { Fact, PublishedEvent } from '#contracts/events';
import type { Usage } from '#contracts/usage';
import { Card } from './card.js';
import { type Context, useConsole } from './context.js';
import { count, money, timeOf, words } from './format.js';
import { useLoading } from './loading.js';
import { zoneOf } from './range.js';
import { ApiError } from './session.js';
import { cellsOf, type Column } from './table.js';

const MAX_EVENTS = 1000;

type TimelineEvent = PublishedEvent & Fact;

function usageText({ cost, ...counts }: Usage): string {
  const parts = Object.entries(counts).flatMap(([name, value]) =>
    value ? `${count(value)} ${name.replaceAll('_', ' ')}` : [],
  );
  return [cost === undefined ? 'No cost given' : money(cost), ...parts].join(' · ');
}

function describe({ type, data }: Fact): [title: string, detail?: string | undefined] {
  switch (type) {
    case 'Reserved':
      return [data.envelope ? 'Envelope reserved' : 'Reserved', usageText(data.estimate)];
    case 'AttemptAdmitted':
      return [`Attempt ${data.attempt_id} admitted`, usageText(data.estimate)];
    case 'AttemptCharged': {
      const marks = [data.outcome, data.estimated && 'estimated', data.unpriced && 'unpriced', data.attributes.model];
      return [`Attempt ${data.attempt_id} charged`, `${usageText(data.usage)} (${marks.filter(Boolean).join(', ')})`];
    }
    case 'Settled':
      return [type, words(data.outcome)];
    case 'Released':
      return [type, data.reason];
    case 'Drawn':
      return [`Drawn on by ${data.child}`, `${usageText(data.drawn)} drawn in all`];
    default:
      return [type];
  }
}

const COLUMNS: Column<TimelineEvent>[] = [
  ...(['position', 'time', 'tenant_id', 'operation_id', 'type'] as const).map((field) => ({
    heading: words(field),
    value: (event: TimelineEvent) => event[field],
  })),
  { heading: 'Data', value: ({ data }) => JSON.stringify(data) },
];

/** A service key may not read the log, but may read one reservation. */
async function loadEvents({ me, get }: Context, operation_id: string, tenant_id?: string): Promise<TimelineEvent[]> {
  const answer =
    me.role === 'service'
      ? get<ReservationDetail>(`v1/reservations/${encodeURIComponent(operation_id)}`, { tenant_id })
      : get<{ events: PublishedEvent[] }>('v1/events', { operation_id, tenant_id, limit: MAX_EVENTS });
  try {
    return (await answer).events as TimelineEvent[];
  } catch (error) {
    if (error instanceof ApiError && error.status === 404) return [];
    throw error;
  }
}

function OperationHistory({ events }: { events: TimelineEvent[] }): VNode {
  const zone = zoneOf(useConsole().viewState);
  const [{ tenant_id, operation_id, ...first }] = events as [TimelineEvent];
  const facts = { operation_id, tenant_id, ...(first.type === 'Reserved' && first.data.attributes) };
  return (
    <div class="story">
      <dl>
        {Object.entries(facts).map(([name, value]) => (
          <div>
            <dt class="muted">{words(name)}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
      <ol class="timeline">
        {events.map((event) => {
          const [title, detail] = describe(event);
          return (
            <li key={event.position}>
              <div>
                <strong>{title}</strong>{' '}
                <time class="muted" dateTime={event.time}>
                  {timeOf(event.time, zone, 'MMM d, HH:mm:ss.SSS')} {zone}
                </time>
              </div>
              <div>{detail}</div>
              <details>
                <summary class="muted">Event {count(event.position)}</summary>
                <pre>{JSON.stringify(event.data, undefined, 2)}</pre>
              </details>
            </li>
          );
        })}
      </ol>
    </div>
  );
}

export function Timeline({ operationId, tenantId }: { operationId: string; tenantId: string | undefined }): VNode {
  const context = useConsole();
  return (
    <Card
      title="Timeline"
      loading={useLoading([operationId, tenantId], () => loadEvents(context, operationId, tenantId))}
      csv={(events) => cellsOf(COLUMNS, events)}
      empty={['No such operation', 'The id must match exactly. A refused request leaves no operation behind.']}
    >
      {(events) => (
        <>
          {/* Tenants choose their own ids, so several may have used this one. */}
          {[...Map.groupBy(events, ({ tenant_id }) => tenant_id).values()].map((own) => (
            <OperationHistory events={own} />
          ))}
          {events.length === MAX_EVENTS && <p class="note">Only the first {count(MAX_EVENTS)} events are shown.</p>}
        </>
      )}
    </Card>
  );
}
