import type { Problem } from '#contracts/problem';
import type { FieldPath, Fields } from './fields.js';
import type { PartReader, PromptSize } from './request/prompt-size.js';
import type { Tally } from './response/tally.js';

export interface HeaderReader {
  get(name: string): string | null | undefined;
}

/** Amounts by resource. */
export type Counts = Readonly<Record<string, number>>;

/** One provider's API. */
export interface Protocol {
  readonly routes: readonly Route[];
  /** The paths to which a POST costs nothing. */
  readonly free: RegExp;
  /** Tells its paths from the other protocols', for the refusal of one that is neither metered nor free. */
  readonly paths?: RegExp;
  /** The provider, if only one speaks this protocol. */
  readonly provider?: string;
  /** A problem as the body of one of its own errors. */
  errorBody(message: string, status: number, problem: Problem): object;
}

/** A route that is paid for. */
export interface Route {
  /** Matches the end of a path. */
  readonly path: RegExp;
  readonly readPart?: PartReader;
  /** Its request says little about its cost, so an amount that the host states comes first. */
  readonly prefersStatedAmount?: boolean;
  /** Its answers can be very large, and nothing in their content is needed. */
  readonly bulky?: boolean;
  /** Undefined if this request cannot be metered after all. */
  describe(request: RequestFacts): Description | undefined;
  /** Takes in a whole response, or one event of a stream. */
  read(message: Fields, tally: Tally): void;
  /** Takes in the headers of a successful response. */
  readHeaders?(headers: HeaderReader, tally: Tally): void;
}

export interface RequestFacts {
  readonly path: string;
  readonly headers: HeaderReader;
  readonly body: Fields;
  /** Empty if the request names none. */
  readonly model: string;
  readonly provider: string | undefined;
  readonly prompt: PromptSize;
  /** The size of a form's files. */
  readonly uploadBytes: number;
}

/** What a request can cost, beyond its prompt. */
export interface Description {
  readonly output: LimitedOutput | FixedOutput;
  /** The request's own word for each price option. */
  readonly serviceTier?: unknown;
  readonly speed?: unknown;
  readonly region?: unknown;
  /** The tier of work that may wait for hours before it runs, at a price that its response does not name. */
  readonly deferredTier?: string;
  readonly streams?: boolean;
  /** The work goes on at the provider after the response. */
  readonly background?: boolean;
  /** Whether to ask its stream for usage. Undefined where streams report it unasked. */
  readonly askForUsage?: boolean;
  /** The earlier response whose input and output the provider puts before this prompt. */
  readonly continues?: string;
  /** The provider adds input whose size the request does not show. */
  readonly unseenInput?: boolean;
  /** The most uses of each hosted tool that has a fee. */
  readonly fees?: Counts;
}

/** Output that is generated token by token, up to a limit that a field can set. */
export interface LimitedOutput {
  /** The fields that this server obeys. A cap goes in the first if the request has none of them. */
  readonly limitFields: readonly FieldPath[];
  /** The limit applies to each of this many answers. */
  readonly answers?: number;
  /** A cap is never above this, since the caller expects no more. */
  readonly expectedLimit?: number;
  /** Anthropic's `thinking`, whose budget must stay below the limit. */
  readonly thinkingField?: FieldPath;
  /** Whether the model reasons out of sight. Undefined leaves that to the model's name. */
  readonly reasons?: boolean;
  /** The most output of each answer that may have a rate of its own, such as `output_audio_tokens`. */
  readonly modalities?: Counts;
}

/** The amounts of a call that no field limits. They replace the prompt's where they name the same resource. */
export interface FixedOutput {
  readonly likely: Counts;
  readonly most?: Counts;
  /** The request itself gives the amount that a success is billed. */
  readonly exact?: boolean;
}

export const isLimited = (output: Description['output']): output is LimitedOutput => 'limitFields' in output;

/** What is held for a hosted tool whose uses the request does not limit. */
export const USUAL_TOOL_USES = 10;
