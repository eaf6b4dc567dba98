// The providers' newest SDKs, and the frameworks built on them. Each entry makes one call and returns its text.
import { createAmazonBedrock } from '@ai-sdk/amazon-bedrock';
import { createAnthropic } from '@ai-sdk/anthropic';
import { createGoogleGenerativeAI } from '@ai-sdk/google';
import { createOpenAI } from '@ai-sdk/openai';
import Anthropic from '@anthropic-ai/sdk';
import { GoogleGenAI } from '@google/genai';
import { ChatAnthropic } from '@langchain/anthropic';
import { ChatGoogle } from '@langchain/google';
import { ChatOpenAI } from '@langchain/openai';
import { generateText, streamText } from 'ai';
import OpenAI from 'openai';

const apiKey = 'made-up';
const messages = [{ role: 'user', content: 'hi' }];

export const openai = ({ provider, fetch }) => new OpenAI({ apiKey, baseURL: `${provider.url}/v1`, fetch });
export const anthropic = ({ provider, fetch }) =>
  new Anthropic({ apiKey, authToken: null, baseURL: provider.url, fetch, timeout: 60_000 });
export const google = ({ provider, fetch, vertexai = false }) =>
  new GoogleGenAI({ apiKey, vertexai, httpOptions: { baseUrl: provider.url, fetch } });

/** Joins a stream's text. With `stop`, it leaves at the first word, and aborts the controller if there is one. */
async function join(stream, textOf, stop, controller) {
  let text = '';
  for await (const item of await stream) {
    text += textOf(item) ?? '';
    if (!stop || !text) continue;
    controller?.abort();
    break;
  }
  return text;
}

function vercel(create, path, pick = (sdk) => sdk) {
  return async ({ provider, fetch }, { model: name, limit, stream, stop, retries, onUsage }) => {
    const sdk = create({ apiKey, baseURL: provider.url + path, fetch, region: 'us-east-1' });
    const controller = new AbortController();
    const call = { model: pick(sdk)(name), messages, maxOutputTokens: limit, maxRetries: retries };
    if (!stream) return (await generateText({ ...call, onFinish: ({ usage }) => onUsage?.(usage) })).text;
    const { fullStream } = streamText({ ...call, abortSignal: controller.signal, onError() {} });
    const textOf = (part) => {
      if (part.type === 'error') throw part.error;
      return part.type === 'text-delta' ? part.text : '';
    };
    return join(fullStream, textOf, stop, controller);
  };
}

function langchain(create) {
  return async (setup, { model, limit, stream, stop, retries }) => {
    const chat = create(setup, { apiKey, model, ...(retries !== undefined && { maxRetries: retries }) }, limit);
    if (!stream) return (await chat.invoke('hi')).text;
    const controller = new AbortController();
    const chunks = chat.stream('hi', { signal: controller.signal });
    return join(chunks, ({ text }) => text, stop, controller);
  };
}

const langchainOpenai = (useResponsesApi) =>
  langchain(
    ({ provider, fetch }, common, maxTokens) =>
      new ChatOpenAI({
        ...common,
        maxTokens,
        useResponsesApi,
        configuration: { baseURL: `${provider.url}/v1`, fetch },
      }),
  );

export const CHAT = {
  async openai(setup, { model, limit, stream, stop, retries, fields }) {
    const body = { model, messages, max_completion_tokens: limit, stream, ...fields };
    const answer = openai(setup).chat.completions.create(body, retries === undefined ? {} : { maxRetries: retries });
    if (stream) return join(answer, ({ choices }) => choices[0].delta.content, stop);
    return (await answer).choices[0].message.content;
  },
  'AI SDK': vercel(createOpenAI, '/v1', (sdk) => sdk.chat),
  LangChain: langchainOpenai(false),
};

export const RESPONSES = {
  async openai(setup, { model, limit, stream, stop, fields }) {
    const answer = openai(setup).responses.create({ model, input: 'hi', max_output_tokens: limit, stream, ...fields });
    return stream ? join(answer, ({ delta }) => delta, stop) : (await answer).output_text;
  },
  'AI SDK': vercel(createOpenAI, '/v1'),
  LangChain: langchainOpenai(true),
};

export const MESSAGES = {
  async anthropic(setup, { model, limit = 1000, stream, stop, retries, fields }) {
    const body = { model, messages, max_tokens: limit, stream, ...fields };
    const answer = anthropic(setup).messages.create(body, retries === undefined ? {} : { maxRetries: retries });
    return stream ? join(answer, ({ delta }) => delta?.text, stop) : (await answer).content[0].text;
  },
  'AI SDK': vercel(createAnthropic, '/v1'),
  LangChain: langchain(
    ({ provider, fetch }, common, maxTokens) =>
      new ChatAnthropic({
        ...common,
        maxTokens,
        anthropicApiUrl: provider.url,
        clientOptions: { fetch, timeout: 60_000 },
      }),
  ),
};

export const GEMINI = {
  async '@google/genai'(setup, { model, limit, stream, stop }) {
    const { models } = google(setup);
    const controller = new AbortController();
    const request = { model, contents: 'hi', config: { maxOutputTokens: limit, abortSignal: controller.signal } };
    if (!stream) return (await models.generateContent(request)).text;
    return join(models.generateContentStream(request), ({ text }) => text, stop, controller);
  },
  '@google/genai on Vertex': (setup, options) => GEMINI['@google/genai']({ ...setup, vertexai: true }, options),
  'AI SDK': vercel(createGoogleGenerativeAI, '/v1beta'),
  LangChain: langchain(({ provider, fetch }, common, maxOutputTokens) => {
    // Its own `endpoint` is always reached by HTTPS.
    const send = (request) => {
      request.headers.set('x-goog-api-key', apiKey);
      return fetch(new Request(request.url.replace(/^https?:\/\/[^/]+/, provider.url), request));
    };
    const apiClient = { hasApiKey: () => true, fetch: send };
    return new ChatGoogle({ ...common, maxOutputTokens, apiClient });
  }),
};

export const CONVERSE = { 'AI SDK': vercel(createAmazonBedrock, '') };
