const whole = (description: string) => ({ type: "integer", minimum: 0, description });
const json = (schema: object, type = "application/json") => ({ content: { [type]: { schema } } });
const ref = (name: string) => ({ $ref: `#/components/schemas/${name}` });
const problem = (description: string) => ({
  description,
  ...json(ref("Problem"), "application/problem+json"),
});
const header = (name: string, description: string) => ({
  name,
  in: "header",
  description,
  schema: { type: "string" },
});

const KEY = [{ type: "string", minLength: 1 }, { type: "integer" }];
const COST = { type: "integer", minimum: 0, maximum: 1e15 };

const STATUS = {
  allowed: { type: "boolean" },
  reason: { type: "string", enum: ["ok", "limit", "too-costly", "blocked", "unavailable"] },
  name: { type: "string", description: "The limit's name." },
  limit: whole("The limit's size."),
  remaining: whole("The units that would pass now."),
  resetMs: whole("Until everything spent is back."),
  retryAfterMs: {
    type: ["integer", "null"],
    minimum: 0,
    description: "0 if allowed, null if it can never pass.",
  },
  delayMs: whole("Leaky bucket: hold the request this long."),
  degraded: { type: "boolean", description: "Decided without the shared store." },
};

/** Served at /openapi.json. */
export const OPENAPI = {
  openapi: "3.1.0",
  info: {
    title: "Headgate",
    version: "1",
    description: "Rate limit decisions, for programs and for gateways.",
  },
  paths: {
    "/v1/check": {
      post: {
        operationId: "check",
        summary: "Charges a key under one rule, if it has room.",
        security: [{}, { token: [] }],
        requestBody: { required: true, ...json(ref("Check")) },
        responses: {
          200: { description: "The decision, whether it allows or denies.", ...json(ref("Decision")) },
          400: problem("The body is bad. Nothing was charged."),
          401: problem("The token is missing or wrong."),
          403: problem("A web page sent it, and the service has no token."),
          413: problem("The body is over 64 KiB."),
        },
      },
    },
    "/auth": {
      get: {
        operationId: "auth",
        summary: "Puts a gateway's request to the whole policy.",
        parameters: [
          header("X-Forwarded-For", "The client's address."),
          header("X-Forwarded-Method", "The request's method."),
          header("X-Forwarded-Uri", "The request's path and query."),
          header("X-Headgate-Identity", "If it is sent, only the identity headers that it lists count."),
          header(
            "X-Headgate-Gateway",
            "nginx makes every denial a 403, with the real status in X-Headgate-Status.",
          ),
        ],
        responses: {
          200: { description: "Let it through." },
          400: problem("The gateway left out a header that the rules need."),
          403: problem("The address is on the deny list."),
          414: problem("The path has too many segments."),
          429: problem("A limit is used up. Retry-After says for how long."),
          503: problem("The store is down, and the rule denies then."),
        },
      },
    },
  },
  components: {
    securitySchemes: { token: { type: "http", scheme: "bearer", description: "Needed off loopback." } },
    schemas: {
      Check: {
        type: "object",
        additionalProperties: false,
        properties: {
          rule: {
            type: ["string", "null"],
            default: "default",
            description: "The name of a rule of the policy.",
          },
          key: {
            description: "Whom to count. An object by kind if the rule's by is a list; none if it is global.",
            oneOf: [...KEY, { type: "object", additionalProperties: { oneOf: KEY } }],
          },
          cost: {
            description: "One for all limits, or one for each by name. Default: the rule's.",
            oneOf: [COST, { type: "object", additionalProperties: COST }, { type: "null" }],
          },
          tier: { type: ["string", "null"], description: "An unknown tier gets the rule's own limits." },
        },
      },
      LimitStatus: { type: "object", required: Object.keys(STATUS), properties: STATUS },
      Decision: {
        type: "object",
        description: "The figures are those of the limit with the longest wait, or else the least remaining.",
        required: ["rule", ...Object.keys(STATUS), "limits"],
        properties: {
          rule: { type: "string" },
          ...STATUS,
          limits: { type: "array", items: ref("LimitStatus") },
          wouldDeny: { type: "boolean", description: "Only for a shadow rule, which always allows." },
        },
      },
      Problem: {
        type: "object",
        required: ["type", "title", "status", "detail"],
        properties: {
          type: { type: "string" },
          title: { type: "string" },
          status: { type: "integer" },
          detail: { type: "string" },
        },
      },
    },
  },
};
