import { countOf, type FieldPath, type Fields, fieldsOf, listOf, textOf } from '../fields.js';
import type { Description, RequestFacts, Route } from '../protocol.js';
import type { Tally } from '../response/tally.js';
import { readPart, reasonsAt } from './openai-parts.js';

const MAX_TOKENS = ['max_tokens'];
const MAX_COMPLETION_TOKENS = ['max_completion_tokens'];
const OPENAI_MODELS = /^(ft:)?(gpt-(?!oss)|o\d|chatgpt|codex)/i;
/** Each call to one of these searches once, and its usage does not say so. */
const SEARCH_MODELS = /^gpt-.*-search-(preview|api)/i;
const MAX_AUDIO_TOKENS = 16_384;

/** OpenAI's reasoning models reject `max_tokens`. Most other servers know only that, and DeepSeek and Ollama ignore the other. */
function limitFields({ model, provider }: RequestFacts): FieldPath[] {
  if (/deepseek|ollama/i.test(`${provider} ${model}`)) return [MAX_TOKENS];
  const isOpenai = OPENAI_MODELS.test(model) || provider === 'openai' || provider === 'azure';
  return isOpenai ? [MAX_COMPLETION_TOKENS, MAX_TOKENS] : [MAX_TOKENS, MAX_COMPLETION_TOKENS];
}

function streaming({ body, provider }: RequestFacts): Pick<Description, 'streams' | 'askForUsage'> {
  if (!body.stream) return {};
  // A caller who says no may know that the server rejects the field, as Mistral's does. OpenAI's own never does.
  const declined = fieldsOf(body.stream_options).include_usage === false && provider !== 'openai';
  return { streams: true, askForUsage: !declined && provider !== 'mistral' };
}

export function readChat(message: Fields, tally: Tally): void {
  const choices = listOf(message.choices);
  for (const choice of choices) {
    const said = fieldsOf(choice.delta ?? choice.message);
    tally.see(choice.text, said.content, said.refusal, said.reasoning_content ?? said.reasoning);
    tally.see(fieldsOf(said.audio).transcript, fieldsOf(said.function_call).arguments);
    for (const call of listOf(said.tool_calls)) tally.see(...Object.values(fieldsOf(call.function ?? call.custom)));
    if (choice.finish_reason) tally.stop(choice.index, choice.finish_reason === 'content_filter');
    if (choice.finish_reason === 'error') tally.fail(choice.error ?? choice);
  }
  tally.keep(message);
  // Groq and Moonshot put a stream's usage elsewhere.
  const usage = fieldsOf(message.x_groq).usage ?? choices[0]?.usage;
  if (usage && !message.usage) tally.keep({ usage });
  if (SEARCH_MODELS.test(textOf(message.model) ?? '')) tally.counts.web_searches = 1;
  tally.fail(message.error ?? fieldsOf(message.x_groq).error);
}

export const chat: Route = {
  path: /\/chat\/completions$/i,
  readPart,
  read: readChat,
  describe(request) {
    const { body, model } = request;
    const fields = limitFields(request);
    const speaks = Array.isArray(body.modalities) && body.modalities.includes('audio');
    // The last two are OpenRouter's and Azure's.
    const searches = body.web_search_options ?? body.search_parameters ?? body.plugins ?? body.data_sources;
    return {
      output: {
        limitFields: fields,
        answers: countOf(body.n),
        expectedLimit: countOf(body.max_completion_tokens),
        reasons: reasonsAt(body.reasoning_effort ?? fieldsOf(body.reasoning).effort),
        modalities: speaks ? { output_audio_tokens: MAX_AUDIO_TOKENS } : undefined,
      },
      serviceTier: body.service_tier,
      unseenInput: Boolean(searches) || model.endsWith(':online'),
      fees: SEARCH_MODELS.test(model) ? { web_searches: 1 } : undefined,
      ...streaming(request),
    };
  },
};

export const completions: Route = {
  path: /\/completions$/i,
  read: readChat,
  describe(request) {
    const { n, best_of: bestOf, prompt, max_tokens: limit } = request.body;
    const prompts = Array.isArray(prompt) && typeof prompt[0] !== 'number' ? prompt.length : 1;
    const answers = Math.max(countOf(n) ?? 1, countOf(bestOf) ?? 1) * Math.max(prompts, 1);
    // OpenAI stops at 16 tokens unless it is told otherwise, so a cap above that would make the answer longer.
    const expectedLimit = limit === undefined && /^(gpt-|davinci|babbage|ft:)/.test(request.model) ? 16 : undefined;
    return { output: { limitFields: [MAX_TOKENS], answers, expectedLimit }, ...streaming(request) };
  },
};
