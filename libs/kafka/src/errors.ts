/** Something that is wrong with one topic, and leaves the others usable. */
export class TopicProblem extends Error {
  constructor(
    readonly topic: string,
    /** Completes "The topic …". */
    readonly problem: string,
  ) {
    super(`The Kafka topic ${topic} ${problem}.`);
  }
}

export const MISSING = 'is missing';

const TOPIC_PROBLEMS: Record<string, string> = {
  UNKNOWN_TOPIC_OR_PARTITION: MISSING,
  TOPIC_AUTHORIZATION_FAILED: 'is denied to Earmark by its ACLs',
  INVALID_TOPIC_EXCEPTION: 'has a name that Kafka does not allow',
  LEADER_NOT_AVAILABLE: 'has a partition with no leader',
  MESSAGE_TOO_LARGE: 'has a max.message.bytes below the default of 1 MB',
};

/** What kafkajs wrapped, perhaps several times. `type` is the name of the broker's error code. */
export function rootCause(error: unknown): Error & { type?: string } {
  const { cause, errors } = error as { cause?: unknown; errors?: unknown[] };
  const inner = cause ?? errors?.[0];
  return inner instanceof Error ? rootCause(inner) : (error as Error);
}

/** A `TopicProblem` if the broker's answer was about the topic, and else the root cause. */
export function explain(error: unknown, topic: string): Error {
  const cause = rootCause(error);
  const problem = TOPIC_PROBLEMS[cause.type ?? ''];
  return problem ? new TopicProblem(topic, problem) : cause;
}

export class LoginFailure extends Error {
  constructor(
    message: string,
    /** The credentials were turned down, as opposed to nobody answering. */
    readonly isRefusal: boolean,
  ) {
    super(message);
  }
}

/** kafkajs gives this name also to a connection that broke during the login. */
const isWrongPassword = ({ name, message }: Error): boolean =>
  name === 'KafkaJSSASLAuthenticationError' && !/connect|timed out/i.test(message);

export const isLoginFailure = (error: Error): boolean => error instanceof LoginFailure || isWrongPassword(error);

/** Whether nothing can work until an operator acts, as opposed to Kafka being away or busy. */
export function isRefusal(error: unknown): boolean {
  const cause = rootCause(error);
  if (cause instanceof LoginFailure) return cause.isRefusal;
  return isWrongPassword(cause) || /^(GROUP_AUTHORIZATION|INCONSISTENT_GROUP)/.test(cause.type ?? '');
}
