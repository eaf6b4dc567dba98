import { type Serving, SERVING_NAMES } from '#contracts/price';
import { isStandard } from '#contracts/standard-serving';

export interface Setting {
  readonly name: keyof Serving;
  readonly value: string;
}

/** The tier, speed and region that need a price of their own. */
export const unusualSettings = (serving: Serving): Setting[] =>
  SERVING_NAMES.flatMap((name) => (isStandard(serving[name]) ? [] : [{ name, value: serving[name]!.toLowerCase() }]));
