import { expect, test } from 'vitest';
import { findRoute } from '#metering/routes';

const kindOf = (path, method = 'POST') => {
  const { free, route } = findRoute(method, path);
  return route ? 'metered' : free ? 'free' : 'refused';
};

const ROUTES = {
  metered: `/v1/chat/completions /v1/chat/completions/ /v1/chat//completions// /v1/Chat/Completions /v1/chat/%63ompletions
    /openai/deployments/d/chat/completions /v1/completions /v1/responses /v1/responses/compact /v1/embeddings /v1/messages
    /v1/images/edits /v1/audio/speech /v1/audio/translations /v1beta/models/m:generateContent /v1beta/models/m:embedContent
    /v1/projects/p/locations/l/publishers/anthropic/models/claude-x@1:streamRawPredict /v1/models/text-embedding-005:predict
    /model/arn%3Aaws%3Abedrock%3Aus%3A1%3Ainference-profile%2Fm/converse-stream /model/m/invoke /organization/v1/messages`,
  free: `/v1/messages/count_tokens /v1/threads/t/messages /v1/threads /v1/files /v1/batches/b/cancel /v1/uploads/u/complete
    /v1/sessions/s/archive /v1/realtime/calls/c/hangup /v1/responses/r/cancel /v1/responses/input_tokens /v1/moderations
    /v1/conversations/c/items /v1/vector_stores/v/files /v1beta/models/m:countTokens /upload/v1beta/files /model/m/count-tokens
    /v1/chat/completions/c /v1/organization/projects /v1/agents`,
  refused: `/v1/rerank /v1/decisions /v1/messages/batches /v1/batches /v1/complete /v1/sessions /v1/sessions/s/events /v1/dreams
    /v1/deployments/d/run /v1/realtime/calls/c/accept /v1/threads/runs /v1/threads/t/runs /v1/agents/sessions /v1/containers
    /v1/videos /v1/evals/e/runs /v1/fine_tuning/jobs /v1beta/cachedContents /v1beta/interactions /v1beta/models/imagen:predict
    /v1beta/models/m:batchGenerateContent /v1beta/models/veo:predictLongRunning /guardrail/g/version/1/apply /api/chat /`,
};

test.each(Object.entries(ROUTES))('these routes are %s', (kind, paths) => {
  expect(paths.split(/\s+/).filter((path) => kindOf(path) !== kind)).toEqual([]);
});

test('reading and deleting are free, and no other method is', () => {
  const kinds = ['GET', 'head', 'DELETE', 'PUT', 'PATCH'].map((method) => kindOf('/v1/responses', method));
  expect(kinds).toEqual(['free', 'free', 'free', 'refused', 'refused']);
});

test('a route that is free at OpenAI is not free at a server that charges for it', () => {
  for (const path of ['/v1/conversations', '/v1/conversations/c', '/v1/moderations']) {
    expect(['openai', 'mistral'].map((provider) => findRoute('POST', path, provider).free)).toEqual([true, false]);
  }
});
