import { type Fields, fieldsOf, isFields, listOf, parseJson, textOf } from '../fields.js';
import type { HeaderReader } from '../protocol.js';

/** A request on its way to a provider. */
export interface ProviderRequest {
  /** Without the query. */
  readonly path: string;
  readonly headers: HeaderReader;
  readonly body: string | Uint8Array | FormData | undefined;
  /** Whose server it goes to, where that is known. */
  readonly provider?: string;
}

export interface Content {
  readonly fields: Fields;
  readonly uploadBytes: number;
}

const utf8 = new TextDecoder();

export const textOfBody = (body: string | Uint8Array | undefined): string =>
  typeof body === 'string' ? body : utf8.decode(body);

/** Undefined if the body is neither a form nor a JSON object. */
export function contentOf({ body }: ProviderRequest): Content | undefined {
  if (body instanceof FormData) {
    const entries = [...body];
    return {
      fields: Object.fromEntries(entries.filter(([, value]) => typeof value === 'string')),
      uploadBytes: entries.reduce((bytes, [, value]) => bytes + (typeof value === 'string' ? 0 : value.size), 0),
    };
  }
  const fields = parseJson(textOfBody(body));
  return isFields(fields) ? { fields, uploadBytes: 0 } : undefined;
}

const MODEL_IN_PATH = /\/model\/(.+)\/[\w-]+$|\/models\/([^/]+):\w+$/i;
const DEPLOYMENT = /\/deployments\/([^/]+)\/./i;

/** Azure takes the model from the path, whatever the body says. */
export const deploymentIn = (path: string): string | undefined => DEPLOYMENT.exec(path)?.[1];

/** The one model that a request names, wherever its route puts it. */
export function modelOf(path: string, { model, session, requests }: Fields): string | undefined {
  const [, bedrock, google] = MODEL_IN_PATH.exec(path) ?? [];
  const ofSession = fieldsOf(typeof session === 'string' ? parseJson(session) : session).model;
  const batched = new Set(listOf(requests).map(({ params }) => fieldsOf(params).model));
  const ofBatch = batched.size === 1 ? [...batched][0] : undefined;
  return bedrock ?? google ?? textOf(model ?? ofSession ?? ofBatch) ?? deploymentIn(path);
}

/** The path with another model in it, or undefined if it names none. */
export function pathWithModel(path: string, model: string): string | undefined {
  const [, bedrock, google] = new RegExp(MODEL_IN_PATH, 'di').exec(path)?.indices ?? [];
  const [start, end] = bedrock ?? google ?? [];
  return start === undefined ? undefined : path.slice(0, start) + encodeURIComponent(model) + path.slice(end);
}

export const namesModel = (path: string): boolean => MODEL_IN_PATH.test(path);
