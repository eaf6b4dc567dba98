import type { Protocol } from '../protocol.js';
import { typedError } from '../refusal.js';
import { chat, completions } from './openai-chat.js';
import { embeddings, images, speech, transcriptions } from './openai-media.js';
import { compaction, responses } from './openai-responses.js';

const ID = '/[^/]+';

/** Storing, counting, cancelling and administering. What starts an agent, a run, a batch or a container is not here. */
const FREE = [
  'moderations',
  'responses/input_tokens',
  `(responses|batches|runs|sessions|file_batches)${ID}/cancel`,
  `fine_tuning/jobs${ID}/(cancel|pause)`,
  `(calls|sessions)${ID}/(hangup|reject|refer)`,
  `chat/completions${ID}`,
  'files',
  `uploads(${ID}/(parts|complete|cancel))?`,
  `conversations${ID}/items`,
  `threads(?!/runs)${ID}(/messages(${ID})?)?`,
  `threads${ID}/runs${ID}`,
  `vector_stores${ID}/(search|file_batches|files${ID})`,
  `v1/conversations(${ID})?`,
  'threads',
  `(assistants|vector_stores|evals|audio/voice_consents)(${ID})?`,
  '(organization|skills|vaults|memory_stores|webhook_endpoints)(/.*)?',
  `projects${ID}/((groups|users)${ID}/)?roles(${ID})?`,
  'oauth/token',
];

/** OpenAI's API, and the servers that imitate it. */
export const openai: Protocol = {
  routes: [chat, completions, responses, compaction, embeddings, images, speech, transcriptions],
  free: new RegExp(`/(${FREE.join('|')})$`, 'i'),
  errorBody: typedError,
};
