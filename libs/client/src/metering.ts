// The client's one door to the metering library. The paths are relative because this package's own package.json hides
// the `#metering` import map.
export { Call, type Outgoing } from '../../metering/src/call.js';
export type { Protocol } from '../../metering/src/protocol.js';
export { polledResponse, pollPath } from '../../metering/src/protocols/openai-responses.js';
export { MAX_RETRY_AFTER_MS, refusalOf } from '../../metering/src/refusal.js';
export type { ProviderRequest } from '../../metering/src/request/provider-request.js';
export type { Cut, Meter } from '../../metering/src/response/meter.js';
export { findRoute } from '../../metering/src/routes.js';
export { providerAt } from '../../metering/src/servers.js';
