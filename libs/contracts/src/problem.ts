import { z } from 'zod';

/** Why an admission can be refused, with the HTTP status of each. */
export const REFUSAL_STATUS = {
  rate_exceeded: 429,
  concurrency_exceeded: 429,
  room_held: 429,
  budget_exhausted: 402,
  quota_exhausted: 402,
  envelope_exhausted: 402,
  halted: 403,
  model_not_allowed: 403,
  capability_missing: 403,
  unknown_tenant: 403,
  too_large: 422,
  price_unknown: 422,
  attribute_missing: 422,
  budget_unverifiable: 503,
  limit_unverifiable: 503,
  ledger_unavailable: 503,
  overloaded: 503,
} as const;
export type RefusalCode = keyof typeof REFUSAL_STATUS;

export const REASON_STATUS = {
  ...REFUSAL_STATUS,
  invalid_request: 400,
  unauthenticated: 401,
  forbidden: 403,
  not_found: 404,
  conflict: 409,
  operation_ended: 409,
  version_mismatch: 412,
  body_too_large: 413,
  unsupported_media_type: 415,
  too_costly: 422,
  internal_error: 500,
} as const;
export type ReasonCode = keyof typeof REASON_STATUS;

export const reasonCode = z.enum(Object.keys(REASON_STATUS) as [ReasonCode]);

const fieldError = z.object({ field: z.string(), message: z.string(), line: z.int().optional() });
export type FieldError = z.infer<typeof fieldError>;

/** An RFC 9457 problem document. */
export const problem = z.object({
  type: z.string(),
  title: z.string(),
  status: z.int(),
  detail: z.string(),
  reason_code: reasonCode,
  errors: z.array(fieldError).optional(),
  retry_after_ms: z.int().optional(),
});
export type Problem = z.infer<typeof problem>;

/** A request that cannot be carried out, for a cause that its sender can be told. Refusals are values, not these. */
export class Fault extends Error {
  constructor(
    readonly code: ReasonCode,
    detail: string,
    readonly errors?: FieldError[],
  ) {
    super(detail);
  }
}

export function invalid(...errors: FieldError[]): Fault {
  const describe = ({ field, message, line }: FieldError): string =>
    `${line ? `line ${line}: ` : ''}${field || 'body'}: ${message}`;
  return new Fault('invalid_request', errors.map(describe).join('; '), errors);
}

const MAX_ERRORS = 50;

/** One entry for each field at fault. */
export function fieldErrors(error: z.ZodError): (FieldError & { path: PropertyKey[] })[] {
  return error.issues
    .slice(0, MAX_ERRORS)
    .flatMap((issue) =>
      issue.code === 'unrecognized_keys'
        ? issue.keys
            .slice(0, MAX_ERRORS)
            .map((key) => ({ path: [...issue.path, key], message: 'is not a known field' }))
        : [
            {
              path: issue.path,
              message: issue.message.replace(/^Invalid input: (.*), received undefined$/, 'is required ($1)'),
            },
          ],
    )
    .slice(0, MAX_ERRORS)
    .map(({ path, message }) => ({ path, field: path.map((step) => String(step).slice(0, 256)).join('.'), message }));
}

export const faultOf = (error: z.ZodError): Fault =>
  invalid(...fieldErrors(error).map(({ field, message }) => ({ field, message })));

/** Listing all the errors of a large document could take more memory than a node has. */
export const FIRST_ERROR: z.core.ParseContextInternal<z.core.$ZodIssue> = { abortEarly: true };

/** A list of any length. `FIRST_ERROR` stops at an item of the wrong form only if the item is transformed. */
export const longList = <Item extends z.ZodType>(item: Item): z.ZodArray<z.ZodType<z.output<Item>, z.input<Item>>> =>
  z.array(item.transform((value) => value));

const SMALL_VALUES = 2000;

function isSmall(input: unknown): boolean {
  const values = [input];
  for (const value of values) {
    if (typeof value !== 'object' || value === null) continue;
    for (const item of Object.values(value)) if (values.push(item) > SMALL_VALUES) return false;
  }
  return true;
}

/** Throws a Fault that names each field at fault, or only the first if the input is large. */
export function parse<Schema extends z.ZodType>(schema: Schema, input: unknown): z.output<Schema> {
  let result = schema.safeParse(input, FIRST_ERROR);
  if (!result.success && isSmall(input)) result = schema.safeParse(input);
  if (result.success) return result.data;
  throw faultOf(result.error);
}
