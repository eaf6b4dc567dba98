import { readJson, readText } from '#contracts/json';
import type { Call } from './endpoint.js';

export const textOf = ({ body }: Pick<Call, 'body'>): string => readText(body);

/** The body as JSON, whatever its content type says. No body is an empty object. */
export const jsonOf = (call: Pick<Call, 'body'>): unknown => readJson(textOf(call));
