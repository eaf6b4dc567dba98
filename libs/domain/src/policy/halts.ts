import type { Attributes } from '#contracts/attributes';
import { type EventData, PLATFORM } from '#contracts/events';
import { attributeOf, compileMatch, type Matcher } from './pattern.js';

export type Halt = EventData<'Halted'> & { readonly owner: string; readonly haltedAtMs: number; liftedAtMs?: number };

type Tests = Map<Halt, Matcher>;

export class Halts {
  private readonly byId = new Map<string, Halt>();
  /** Halts in force, by owner, then by one value of their scope ('' if they have none), so thousands cost a request little. */
  private readonly inForce = new Map<string, Map<string, Tests>>();

  add(halt: Halt): void {
    const matches = compileMatch(halt.match);
    const scope = Object.entries(halt.scope ?? {});
    const byValue = this.inForce.get(halt.owner) ?? new Map<string, Tests>();
    const tests: Tests = byValue.get(indexValue(halt)) ?? new Map();
    tests.set(
      halt,
      (tenantId, attributes) =>
        matches(tenantId, attributes) &&
        scope.every(([name, value]) => attributeOf(name, tenantId, attributes) === value),
    );
    this.inForce.set(halt.owner, byValue.set(indexValue(halt), tests));
    this.byId.set(halt.halt_id, halt);
  }

  lift(haltId: string, timeMs: number): void {
    const halt = this.byId.get(haltId);
    if (!halt) return;
    halt.liftedAtMs = timeMs;
    this.inForce.get(halt.owner)?.get(indexValue(halt))?.delete(halt);
  }

  get(haltId: string): Halt | undefined {
    return this.byId.get(haltId);
  }

  list(): Halt[] {
    return [...this.byId.values()].filter((halt) => halt.liftedAtMs === undefined);
  }

  find(tenantId: string, attributes: Attributes): Halt | undefined {
    if (this.inForce.size === 0) return undefined;
    const values = ['', ...Object.keys(attributes).map((name) => attributeOf(name, tenantId, attributes))];
    for (const owner of [tenantId, PLATFORM]) {
      for (const value of values) {
        for (const [halt, matches] of this.inForce.get(owner)?.get(value ?? '') ?? []) {
          if (matches(tenantId, attributes)) return halt;
        }
      }
    }
    return undefined;
  }
}

function indexValue({ scope = {} }: Halt): string {
  return Object.entries(scope).find(([name]) => name !== 'tenant_id')?.[1] ?? '';
}
