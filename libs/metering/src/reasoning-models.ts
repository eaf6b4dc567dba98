const FAMILIES = [
  /o\d|codex|gpt-(([5-9]|\d\d(?!-turbo))(?!.*-chat)|daybreak|rosalind)/,
  /claude-(fable|mythos|(opus|sonnet)-[5-9])/,
  /gemini-(2\.5(?!-flash-lite)|[3-9])/,
  /grok-([4-9]|3-mini|code)(?!.*non-reasoning)/,
];
/** A name may follow its maker's, as in `openai/gpt-5` and `us.anthropic.claude-opus-5`. */
const NAMES = new RegExp(`(^|[/.])(${FAMILIES.map(({ source }) => source).join('|')})`, 'i');

/** Whether a model reasons out of sight when its request says nothing about that. */
export const reasonsUnasked = (model: string): boolean => NAMES.test(model);
