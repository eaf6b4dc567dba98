import { z } from 'zod';
import { eventData, lostHash, PLATFORM, publish, SCHEMA_VERSION } from './events.js';
import { SEPARATOR } from './text.js';
import { type EventRow, upcast } from './upcast.js';

const TYPE_PREFIX = 'earmark.';
const digits = z.string().regex(/^\d{1,15}$/);

/** Where an event was read. After a recovery or an attestation the epoch is higher, and a position may be used again. */
export interface Origin {
  readonly ledgerId: string;
  readonly epoch: number;
  /** The highest position that the log was known to have reached. */
  readonly head: number;
}

/** Positions are text, because a CloudEvents integer has 32 bits. */
export const outgoingEvent = z.object({
  specversion: z.literal('1.0'),
  id: z.string().describe('The same each time that this event is sent'),
  source: z.string(),
  type: z.enum(Object.keys(eventData).map((type) => TYPE_PREFIX + type)),
  time: z.iso.datetime(),
  subject: z.string().optional().describe('The operation'),
  datacontenttype: z.literal('application/json'),
  dataschema: z.string(),
  schemaversion: z.int().min(1).describe('The version of the schema of `data`'),
  tenantid: z.string().optional().describe("Left out of the platform's events"),
  streamid: z.string().describe('Percent-encoded; the operation, or a stream of Earmark’s own'),
  streamversion: z.int().describe('Counts from 1 within the tenant and stream'),
  ledgerid: z.string(),
  epoch: z.int(),
  position: digits,
  loghead: digits.describe('How far the log reached when this was sent'),
  traceparent: z.string().optional(),
  storedversion: z.int().min(1).optional().describe('The schema version in the log, if `data` was upcast from it'),
  storeddata: z.string().optional().describe('The JSON that the log holds, if `data` was upcast from it'),
  data: z.record(z.string(), z.unknown()),
});
export type OutgoingEvent = z.infer<typeof outgoingEvent>;

export const sourceOf = (ledgerId: string): string => `urn:earmark:ledger:${ledgerId}`;

const schemaId = (type: string): string => `urn:earmark:event:${type}:${SCHEMA_VERSION}`;

/** Recovery must put back the stored bytes, which the digests of closed months cover, so an upcast event carries them. */
function storedForm({ type, schemaVersion, data }: EventRow): Pick<OutgoingEvent, 'storedversion' | 'storeddata'> {
  const storeddata =
    type === 'KeyCreated' ? JSON.stringify({ ...(JSON.parse(data) as object), hash: undefined }) : data;
  return { storedversion: schemaVersion, storeddata };
}

/**
 * The event as the JSON of an `outgoingEvent`. It has all that the log has, except a key's hash. The stored text of
 * the data is passed on unparsed where it can be, which saves about an eighth of the relay's time.
 */
export function cloudEventText(row: EventRow, { ledgerId, epoch, head }: Origin): string {
  const { position, type, tenantId, operationId, version, timeMs } = row;
  const isCurrent = row.schemaVersion === SCHEMA_VERSION;
  const mustParse = !isCurrent || type === 'KeyCreated' || row.data.includes('"traceparent"');
  const data = mustParse ? publish(upcast(row)).data : undefined;
  const envelope: Omit<OutgoingEvent, 'data'> = {
    specversion: '1.0',
    // The id has no epoch, which a recovery raises too: a position that is used again has another time.
    id: `${position}-${timeMs}`,
    source: sourceOf(ledgerId),
    type: TYPE_PREFIX + type,
    time: new Date(timeMs).toISOString(),
    subject: operationId.startsWith(SEPARATOR) ? undefined : operationId,
    datacontenttype: 'application/json',
    dataschema: schemaId(type),
    schemaversion: SCHEMA_VERSION,
    tenantid: tenantId === PLATFORM ? undefined : tenantId,
    streamid: encodeURIComponent(operationId),
    streamversion: version,
    ledgerid: ledgerId,
    epoch,
    position: String(position),
    loghead: String(Math.max(head, position)),
    traceparent: data?.traceparent as string | undefined,
    ...(!isCurrent && storedForm(row)),
  };
  return `${JSON.stringify(envelope).slice(0, -1)},"data":${data ? JSON.stringify(data) : row.data}}`;
}

/** Undoes `cloudEventText`, except for a key's hash. */
export function fromCloudEvent(sent: OutgoingEvent): EventRow {
  const type = sent.type.slice(TYPE_PREFIX.length);
  const data = sent.storeddata === undefined ? sent.data : (JSON.parse(sent.storeddata) as OutgoingEvent['data']);
  return {
    position: Number(sent.position),
    type,
    tenantId: sent.tenantid ?? PLATFORM,
    operationId: decodeURIComponent(sent.streamid),
    version: sent.streamversion,
    schemaVersion: sent.storedversion ?? sent.schemaversion,
    timeMs: Date.parse(sent.time),
    data: JSON.stringify(type === 'KeyCreated' ? { ...data, hash: lostHash(String(data.key_id)) } : data),
  };
}

/** JSON Schemas of the envelope and of each type's data. Fields may be added within a version. */
export function outgoingSchemas(): object {
  const schemaOf = (schema: z.ZodType): object => z.toJSONSchema(schema, { io: 'input', unrepresentable: 'any' });
  const published = { ...eventData, KeyCreated: eventData.KeyCreated.omit({ hash: true }) };
  const data = Object.entries(published).map(([type, schema]): [string, object] => [
    type,
    { $id: schemaId(type), ...schemaOf(schema) },
  ]);
  return { $id: schemaId('envelope'), ...schemaOf(outgoingEvent), $defs: Object.fromEntries(data) };
}
