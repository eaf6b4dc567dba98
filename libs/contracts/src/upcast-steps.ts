/** Turns an event's data into that of the next schema version. It must be pure, and must not change its argument. */
export type UpcastStep = (type: string, data: Record<string, unknown>) => Record<string, unknown>;

/** The first step leads from version 1 to 2, and so on. Adding one raises `SCHEMA_VERSION`. None is ever removed. */
export const UPCAST_STEPS: readonly UpcastStep[] = [];
