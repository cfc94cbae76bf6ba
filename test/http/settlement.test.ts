import { describe, expect, test } from "vitest";
import { decisionOf, rateLimit } from "../../src/adapters/fetch.js";
import { memoryStore } from "../../src/index.js";
import { until } from "../support/until.js";

const API = { name: "api", by: "global", limits: "100/hour" };
const TOKENS = { name: "tokens", by: "global", limits: "10000/day", cost: 1000 };

/** Settles one request under these stacked policies, and gives what each rule has then spent, and any error. */
async function spentAfter(actualCost, ...stack) {
  const shared = { name: "shop", store: memoryStore(), onEvent() {} };
  let error;
  const handler = async (request) => {
    await decisionOf(request)
      .settle(actualCost)
      .catch(({ message }) => (error = message));
    return new Response();
  };
  await stack.reduceRight(
    (inner, rules) => rateLimit({ ...shared, rules })(inner),
    handler,
  )(new Request("http://host/"));
  const spent = {};
  for (const { name, by, limits } of stack.flat()) {
    const read = rateLimit({ ...shared, rules: [{ name, by, limits, cost: 0 }] })((request) => {
      spent[name] = decisionOf(request)
        .limits.map(({ limit, remaining }) => limit - remaining)
        .join();
      return new Response();
    });
    await read(new Request("http://host/"));
  }
  return error ? { ...spent, error } : spent;
}

describe("a handler's settle", () => {
  const shadow = { ...TOKENS, shadow: true };
  const elsewhere = { ...TOKENS, match: "/generate" };
  const twoLimits = {
    ...TOKENS,
    limits: ["calls", "tokens"].map((name) => ({ name, limit: 9000, per: "1h" })),
    cost: { tokens: 1000 },
  };
  const refused = expect.stringMatching(
    /one number for rules with different estimates: "api" \(2\), "tokens" \(1000\)/,
  );

  test.each([
    ["settles a shadow rule, and no other", 1500, [[API, shadow]], { api: "1", tokens: "1500" }],
    ["settles a shadow rule that is alone", 300, [[shadow]], { tokens: "300" }],
    [
      "waits for a shadow rule's function",
      300,
      [[API, { ...shadow, cost: async () => 1000 }]],
      { api: "1", tokens: "300" },
    ],
    [
      "does nothing if the rule with a cost does not match",
      1500,
      [[API, elsewhere]],
      { api: "1", tokens: "0" },
    ],
    [
      "does the same when it names that rule",
      { tokens: 1500 },
      [[API, elsewhere]],
      { api: "1", tokens: "0" },
    ],
    [
      "does the same when that rule is in a later middleware",
      1500,
      [[API], [elsewhere]],
      { api: "1", tokens: "0" },
    ],
    ["or in an earlier one", 1500, [[elsewhere], [API]], { api: "1", tokens: "0" }],
    ["takes more from all if no rule has a cost", 5, [[API]], { api: "5" }],
    ["takes a rule's name", { tokens: 1500 }, [[{ ...API, cost: 2 }, TOKENS]], { api: "2", tokens: "1500" }],
    [
      "takes a shadow rule's name",
      { tokens: 15 },
      [[{ ...API, cost: 2 }, shadow]],
      { api: "2", tokens: "15" },
    ],
    ["takes a limit's name", { "1d": 1500 }, [[{ ...API, cost: 2 }, TOKENS]], { api: "2", tokens: "1500" }],
    [
      "reads a name as the limit's if a rule has it too",
      { tokens: 1500 },
      [[twoLimits]],
      { tokens: "1,1500" },
    ],
    [
      "takes one number for equal estimates",
      7,
      [
        [
          { ...API, cost: 2 },
          { ...TOKENS, cost: 2 },
        ],
      ],
      { api: "7", tokens: "7" },
    ],
    [
      "refuses one number for different estimates",
      1500,
      [[{ ...API, cost: 2 }, TOKENS]],
      { api: "2", tokens: "1000", error: refused },
    ],
    ...[1500, { llm: 1500 }].map((cost) => [
      `refuses ${JSON.stringify(cost)} for one rule's limits with different estimates`,
      cost,
      [[{ ...twoLimits, name: "llm" }]],
      { llm: "1,1000", error: expect.stringContaining('"calls" (1), "tokens" (1000). Name the limit') },
    ]),
    ["takes 0 for them", 0, [[twoLimits]], { tokens: "0,0" }],
    [
      "refuses it with a shadow rule too",
      1500,
      [[{ ...API, cost: 2 }, shadow]],
      { api: "2", tokens: "1000", error: refused },
    ],
    [
      "refuses it across middlewares",
      1500,
      [[{ ...API, cost: 2 }], [TOKENS]],
      { api: "2", tokens: "1000", error: refused },
    ],
    [
      "refuses an unknown name",
      { token: 1 },
      [[API, TOKENS]],
      { api: "1", tokens: "1000", error: expect.stringMatching(/cost\.token is not known.*api, tokens, 1d/) },
    ],
  ])("%s", async (_, actualCost, stack, expected) => {
    expect(await spentAfter(actualCost, ...stack)).toEqual(expected);
  });
});

test("settle refuses one number for stacked rules that share a name but not an estimate", async () => {
  const [calls, tokens] = [
    { limits: "100/hour", cost: 2 },
    { limits: "10000/day", cost: 1000 },
  ].map((policy) => rateLimit({ ...policy, by: "global" }));
  const settle = (cost) =>
    calls(
      tokens(async (request) => {
        await decisionOf(request).settle(cost);
        return new Response();
      }),
    )(new Request("http://host/"));
  await expect(settle(1500)).rejects.toThrow('Name the limit, as in { "1d": 1500 }.');
  await settle({ "1d": 1500 });
  expect((await settle()).headers.get("x-ratelimit-remaining")).toBe("94");
});

describe("a thenable from a user's function is awaited", () => {
  // biome-ignore lint/suspicious/noThenProperty: that is what makes it a thenable
  const later = (value) => () => ({ then: (resolve) => setTimeout(resolve, 1, value) });

  test.each([
    ["refundOn", { refundOn: later(false) }, "1"],
    ["refundOn, to true", { refundOn: later(true) }, "2"],
    ["skip", { skip: later(false) }, "1"],
    ["cost", { limits: "9/h", cost: later(4) }, "1"],
    ["by", { by: later("ann") }, "1"],
    ["ip", { by: "ip", ip: later("192.0.2.1") }, "1"],
    [
      "identity",
      { by: "user", identity: { user: later("ann"), tier: later("paid") }, tiers: { paid: "9/h" } },
      "7",
    ],
  ])("%s", async (_, policy, remaining) => {
    const handle = rateLimit({ by: "global", limits: "3/h", ...policy })(() => new Response());
    await handle(new Request("http://host/"));
    await later()();
    await later()();
    expect((await handle(new Request("http://host/"))).headers.get("x-ratelimit-remaining")).toBe(remaining);
  });

  test("adaptive.load", async () => {
    const events = [];
    const limit = rateLimit({
      limits: "3/h",
      adaptive: { load: later(1) },
      onEvent: ({ type }) => events.push(type),
    });
    await until(() => events.length > 0);
    await limit.close();
    expect(events[0]).toBe("limits-adjusted");
  });
});
