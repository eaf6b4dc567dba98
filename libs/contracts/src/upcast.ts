import { eventData, type NewEvent, SCHEMA_VERSION, type StoredEvent } from './events.js';
import { Fault } from './problem.js';
import { UPCAST_STEPS } from './upcast-steps.js';

/** An event as it is stored, with its data as JSON text. Exports, digests and recovery copy it unchanged. */
export interface EventRow extends Omit<StoredEvent, 'type' | 'data'> {
  readonly type: string;
  readonly schemaVersion: number;
  readonly data: string;
}

/** SQL and the digests read these fields of `data` as stored, so no step may change them. SQL must read no others. */
const FIXED_FIELDS = [
  'attributes',
  'author',
  'epoch',
  'expires_at_ms',
  'hash',
  'key_id',
  'kind',
  'provider_request_id',
  'provider_response_id',
  'used_at_ms',
];

export function rowOf(event: NewEvent, position: number): EventRow {
  return { ...event, position, schemaVersion: SCHEMA_VERSION, data: JSON.stringify(event.data) };
}

/** Whether this version of Earmark can replay the event. One that it cannot must not be copied into the log. */
export function isKnown({ type, schemaVersion }: Pick<EventRow, 'type' | 'schemaVersion'>): boolean {
  return schemaVersion <= SCHEMA_VERSION && Object.hasOwn(eventData, type);
}

/** The one way from a stored event to one that code can read: its data is brought up to the current schema version. */
export function upcast(row: EventRow): StoredEvent {
  const { position, type, tenantId, operationId, version, schemaVersion, timeMs } = row;
  if (schemaVersion > SCHEMA_VERSION) {
    const detail = `The event at position ${position} has schema version ${schemaVersion}, which this version of Earmark does not know. Upgrade Earmark.`;
    throw new Fault('internal_error', detail);
  }
  let data = JSON.parse(row.data) as Record<string, unknown>;
  for (const step of UPCAST_STEPS.slice(schemaVersion - 1)) {
    const next = step(type, data);
    const changed = FIXED_FIELDS.find((field) => next[field] !== data[field]);
    if (changed) throw new Error(`An upcast step changes "${changed}" of ${type}, which is read as stored.`);
    data = next;
  }
  return { position, type, tenantId, operationId, version, timeMs, data } as StoredEvent;
}
