import { IANAZone, Info, type Zone } from 'luxon';
import moment, { type MomentZone } from 'moment-timezone';

/**
 * Node's own rules for time zones are as old as its build. These come with Earmark, so that they are current, and so
 * that nodes on different versions of Node cut the same windows and so share their counters.
 */
class BundledZone extends IANAZone {
  constructor(private readonly rules: MomentZone) {
    super(rules.name);
  }

  override offset(timeMs: number): number {
    return -this.rules.utcOffset(timeMs);
  }
}

export function zoneNamed(name: string): Zone {
  const rules = name === 'UTC' ? null : moment.tz.zone(name);
  // Luxon keeps a zone for each spelling that it is given.
  return rules ? new BundledZone(rules) : Info.normalizeZone(name.toLowerCase());
}
