import { createHash } from 'node:crypto';
import { lostHash } from '#contracts/events';
import type { EventRow } from '#contracts/upcast';
import type { Control } from '#domain/policy/control';
import { timestamp } from '#domain/timestamp';
import type { Queryable } from '#postgres/database';
import { scanRows } from '#postgres/event-rows';

/** An event's line in an export. The digests of closed months are of these bytes, so they can never change. */
export function lineOf(row: EventRow, keyHashes: boolean): string {
  const { position, type, tenantId, operationId, version, schemaVersion, timeMs } = row;
  let { data } = row;
  if (type === 'KeyCreated' && !keyHashes) {
    // The hash goes last, because a copy from Kafka does not say where among the fields it stood.
    const { hash: _, ...key } = JSON.parse(data) as { key_id: string; hash: string };
    data = JSON.stringify({ ...key, hash: lostHash(key.key_id) });
  }
  const ids = `"tenant_id":${JSON.stringify(tenantId)},"operation_id":${JSON.stringify(operationId)}`;
  const versions = `"version":${version},"schema_version":${schemaVersion}`;
  return `{"position":${position},"type":${JSON.stringify(type)},${ids},"time":"${timestamp(timeMs)}",${versions},"data":${data}}\n`;
}

/**
 * Reads the log once, up to `to` or else the last close. Gives its digest, and the closed months whose digest it no
 * longer has. Key hashes are left out, so that the digests hold for a log that came back from Kafka.
 */
export async function digestLog(
  database: Queryable,
  closes: Control['closes'],
  to = 0,
): Promise<{ digest: string; altered: { month: string; position: number }[] }> {
  const hash = createHash('sha256');
  const altered = [];
  let after = 0;
  const readTo = async (position: number): Promise<string> => {
    for await (const rows of scanRows(database, after, position))
      hash.update(rows.map((row) => lineOf(row, false)).join(''));
    after = Math.max(after, position);
    return hash.copy().digest('hex');
  };
  for (const { month, position, digest } of [...closes.values()].toSorted((a, b) => a.position - b.position))
    if ((await readTo(position)) !== digest) altered.push({ month, position });
  return { digest: await readTo(to), altered };
}
