import { isStandard } from '#contracts/standard-serving';
import type { Usage } from '#contracts/usage';
import { countOf, type FieldPath, type Fields, textOf, valueAt } from './fields.js';
import { type Counts, type Description, isLimited, type LimitedOutput, type Route } from './protocol.js';
import { addField, setField } from './request/json-edit.js';
import { promptSize, type PromptSize } from './request/prompt-size.js';
import {
  contentOf,
  deploymentIn,
  modelOf,
  namesModel,
  pathWithModel,
  type ProviderRequest,
  textOfBody,
} from './request/provider-request.js';
import { Meter } from './response/meter.js';
import { plainPath } from './routes.js';

export interface CallOptions {
  /** A real tokenizer, in place of the estimate. */
  readonly countTokens?: (text: string) => number;
  /** The input and output tokens of an earlier response, if the host has kept them. */
  readonly storedTokens?: (responseId: string) => number | undefined;
  /** Whether a chat stream is asked for its usage, whatever its caller says. */
  readonly askForUsage?: boolean;
}

/** The fields of a reserve or an attempt that come from the request. */
export interface Admission {
  readonly dimensions: Record<string, string>;
  readonly estimate: Usage;
  readonly bound?: Usage;
  readonly answers?: number;
  readonly unseen_input?: true;
}

/** What an admission asks of the call. */
export interface Terms {
  readonly model?: string;
  /** For each answer. */
  readonly maxOutputTokens?: number;
  /** What is held for the call. An estimate of its output stays within that. */
  readonly bound?: Usage;
}

/** The request to send. Its path and body are undefined where the caller's own stand. */
export interface Outgoing {
  readonly path?: string;
  readonly body?: string;
  /** The limit that was set, if the call was shortened. */
  readonly maxOutputTokens?: number;
  /** Reads the response to this request. */
  readonly meter: Meter;
}

/** Far above any model's output, and low enough for Earmark to take as a count. */
const MAX_OUTPUT = 1e12;
const MIN_THINKING_BUDGET = 1024;
const MODEL = ['model'];
const INCLUDE_USAGE = ['stream_options', 'include_usage'];

function dimensionsOf(
  model: string | undefined,
  { serviceTier, deferredTier, speed, region }: Partial<Description>,
): Record<string, string> {
  const options = Object.entries({ service_tier: deferredTier ?? serviceTier, speed, inference_geo: region });
  const unusual = options.filter((pair): pair is [string, string] => !isStandard(textOf(pair[1])));
  return { ...(model && { model }), ...Object.fromEntries(unusual) };
}

/** The highest limit that the request states, since servers differ on which of two they obey. */
function statedLimit(fields: Fields, { limitFields }: LimitedOutput): number | undefined {
  return countOf(Math.max(0, ...limitFields.map((path) => countOf(valueAt(fields, path)) ?? 0)));
}

/** The fields that admission may set. The prompt is let go, since to keep it costs more in garbage collection than to parse it. */
function settableFields(body: Fields, { output }: Description): Fields {
  const paths = isLimited(output) ? [...output.limitFields, output.thinkingField ?? []] : [];
  const names = [MODEL, INCLUDE_USAGE, ...paths].flatMap((path) => path.slice(0, 1));
  return Object.fromEntries(names.filter((name) => name in body).map((name) => [name, body[name]]));
}

/** AWS's signature covers the path and the body. */
function editableBody({ body, headers }: ProviderRequest): string | Uint8Array | undefined {
  return body instanceof FormData || headers.get('authorization')?.startsWith('AWS4-') ? undefined : body;
}

function inputOf(prompt: PromptSize, kind: 'likely' | 'most', stored: number): Counts {
  const tokens = prompt[kind] + stored;
  return {
    input_tokens: tokens,
    ...(prompt.audio[kind] > 0 && { input_audio_tokens: prompt.audio[kind] }),
    ...(kind === 'most' && prompt.cacheWrite && { [prompt.cacheWrite]: tokens }),
  };
}

function outputBound({ answers = 1, modalities = {} }: LimitedOutput, limit: number | undefined): Counts {
  const most = Object.entries({ ...modalities, ...(limit && { output_tokens: limit }) });
  return Object.fromEntries(
    most.map(([resource, tokens]) => [resource, Math.min(Math.min(tokens, limit ?? tokens) * answers, MAX_OUTPUT)]),
  );
}

/** A request that is paid for: what to ask Earmark, what to send, and how to read the answer. */
export class Call {
  /** The server has rejected the field that was chosen for a cap, or the request for usage. */
  private readonly rejected = { limitField: false, askingForUsage: false };
  private added = { limitField: false, askingForUsage: false };

  private constructor(
    private readonly request: ProviderRequest,
    private readonly fields: Fields,
    /** The body, if it is JSON that may be changed. */
    private readonly editable: string | Uint8Array | undefined,
    private readonly route: Route | undefined,
    private readonly description: Description,
    readonly admission: Admission,
  ) {}

  /** Undefined if the request's cost cannot be told. */
  static read(route: Route, request: ProviderRequest, options: CallOptions = {}): Call | undefined {
    const content = contentOf(request);
    if (!content) return undefined;
    const { fields: body, uploadBytes } = content;
    const path = plainPath(request.path);
    const model = modelOf(path, body);
    const prompt = promptSize(body, route.readPart, options.countTokens);
    const { headers, provider } = request;
    const described = route.describe({ path, headers, body, model: model ?? '', provider, prompt, uploadBytes });
    if (!described) return undefined;

    const { output, continues, fees, askForUsage } = described;
    const stored = continues === undefined ? 0 : options.storedTokens?.(continues);
    const [likely, most] = isLimited(output)
      ? [{}, outputBound(output, statedLimit(body, output))]
      : [output.likely, output.most ?? output.likely];
    const admission: Admission = {
      dimensions: dimensionsOf(model, described),
      estimate: { ...inputOf(prompt, 'likely', stored ?? 0), ...likely },
      bound: { ...inputOf(prompt, 'most', stored ?? 0), ...most, ...fees },
      ...(isLimited(output) && (output.answers ?? 1) > 1 && { answers: output.answers }),
      ...((described.unseenInput || prompt.linked || stored === undefined) && { unseen_input: true }),
    };
    const asks = askForUsage !== undefined && (options.askForUsage ?? askForUsage);
    return new Call(
      request,
      settableFields(body, described),
      editableBody(request),
      route,
      { ...described, askForUsage: asks },
      admission,
    );
  }

  /** A call at an amount that the host states. With a route, the usage in its response replaces the amount. */
  static stated(amount: Usage, request: ProviderRequest, route?: Route): Call {
    const model = modelOf(plainPath(request.path), contentOf(request)?.fields ?? {});
    const admission = { dimensions: dimensionsOf(model, {}), estimate: amount };
    return new Call(request, {}, undefined, route, { output: { likely: {} } }, admission);
  }

  /** Whether another model and a lower limit can be put in the request. */
  get degradable(): boolean {
    const path = plainPath(this.request.path);
    const canName = namesModel(path) ? namesModel(this.request.path) : deploymentIn(path) === undefined;
    const canLower = isLimited(this.description.output) || !this.admission.bound?.output_tokens;
    return canName && canLower && this.editable !== undefined;
  }

  /** The request on the terms of its admission. Undefined if they need a cap that it cannot be given. */
  prepare({ model, maxOutputTokens, bound = this.admission.bound }: Terms): Outgoing | undefined {
    const { output, askForUsage } = this.description;
    const { fields, editable } = this;
    const edits: [FieldPath, unknown][] = [];
    const path = model === undefined ? undefined : pathWithModel(this.request.path, model);
    if (model !== undefined && path === undefined) edits.push([MODEL, model]);

    const stated = isLimited(output) ? statedLimit(fields, output) : undefined;
    let cap: number | undefined;
    if (isLimited(output) && maxOutputTokens !== undefined && maxOutputTokens < (stated ?? Infinity)) {
      if (editable === undefined) return undefined;
      cap = Math.min(maxOutputTokens, (stated === undefined && output.expectedLimit) || Infinity);
      edits.push(...this.capEdits(output, cap));
    }
    const askingForUsage =
      askForUsage === true &&
      !this.rejected.askingForUsage &&
      editable !== undefined &&
      valueAt(fields, INCLUDE_USAGE) !== true;
    if (askingForUsage) edits.push([INCLUDE_USAGE, true]);
    this.added = { limitField: cap !== undefined && stated === undefined, askingForUsage };

    let body = editable && edits.length > 0 ? textOfBody(editable) : undefined;
    for (const [at, value] of edits) body &&= (Object.hasOwn(fields, at[0]!) ? setField : addField)(body, at, value);
    const meter = new Meter({
      route: this.route,
      description: this.description,
      estimate: this.admission.estimate,
      model: model ?? this.admission.dimensions.model,
      mostOutput: countOf(bound?.output_tokens),
      hidesUsageChunk: askingForUsage,
    });
    return { path, body, maxOutputTokens: cap, meter };
  }

  private capEdits({ limitFields, thinkingField }: LimitedOutput, cap: number): [FieldPath, unknown][] {
    const { fields } = this;
    const present = limitFields.filter((path) => countOf(valueAt(fields, path)));
    const chosen = present.length > 0 ? present : [limitFields.at(this.rejected.limitField ? -1 : 0)!];
    const edits = chosen
      .filter((path) => (countOf(valueAt(fields, path)) ?? Infinity) > cap)
      .map((path): [FieldPath, unknown] => [path, cap]);
    if (thinkingField && (countOf(valueAt(fields, [...thinkingField, 'budget_tokens'])) ?? 0) >= cap) {
      const fits = cap > MIN_THINKING_BUDGET;
      edits.push(fits ? [[...thinkingField, 'budget_tokens'], cap - 1] : [thinkingField, { type: 'disabled' }]);
    }
    return edits;
  }

  /** Whether a response with this status may be about a field that was added to the request. */
  mayRejectAddition(status: number): boolean {
    return (status === 400 || status === 422) && (this.added.limitField || this.added.askingForUsage);
  }

  /** Takes in such a response's body. True if the request should be prepared and sent again. */
  adaptTo(errorText: string): boolean {
    const { added, rejected } = this;
    if (added.askingForUsage && /stream_options|include_usage/.test(errorText)) return (rejected.askingForUsage = true);
    // OpenAI names this field when it wants it, and the others when they do not.
    if (!added.limitField || rejected.limitField || !errorText.includes('max_completion_tokens')) return false;
    return (rejected.limitField = true);
  }
}
