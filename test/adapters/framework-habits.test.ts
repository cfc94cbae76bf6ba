import { createServer } from "node:http";
import { Get, UseGuards } from "@nestjs/common";
import express from "express";
import Fastify from "fastify";
import { H3 } from "h3";
import { createApp, eventHandler, readBody, toNodeListener } from "h3v1";
import { describe, expect, onTestFinished, test } from "vitest";
import { rateLimit as forExpress } from "../../src/adapters/express.js";
import forFastify from "../../src/adapters/fastify.js";
import { rateLimit as forFetch } from "../../src/adapters/fetch.js";
import { rateLimit as forH3 } from "../../src/adapters/h3/index.js";
import { RateLimit, RateLimitGuard, RateLimitModule, SkipRateLimit } from "../../src/adapters/nest.js";
import { FRAMEWORKS } from "../support/frameworks.js";
import { send, statuses } from "../support/http-client.js";
import { nestApp, nestController } from "../support/nest.js";
import { listen, serve } from "../support/serve.js";

describe("Express", () => {
  const serveWith = (...middleware) =>
    listen(createServer(express().use(...middleware, (_, response) => response.end())));

  test("a rule catches a path that earlier middleware rewrote to it", async () => {
    const rewrite = (request, _, next) => {
      request.url = request.url.replace(/^\/v1/, "");
      next();
    };
    const port = await serveWith(rewrite, forExpress({ match: "/login", limits: "1/h" }));
    expect(await statuses(port, "/login", "/v1/login")).toEqual([200, 429]);
  });

  test.each([undefined, "route"])(
    "a function that throws %s does not let the request through",
    async (thrown) => {
      const port = await serveWith(forExpress({ limits: "1/h", by: () => Promise.reject(thrown) }));
      expect(await statuses(port, "/")).toEqual([500]);
    },
  );
});

describe("Fastify", () => {
  const ok = async () => "ok";
  async function serveWith(options, addRoutes) {
    const app = Fastify({ rewriteUrl: (request) => request.url.replace(/^\/v1/, "") });
    await app.register(forFastify, options);
    addRoutes(app);
    await app.ready();
    return { app, port: await listen(app.server) };
  }

  test("a route's rule is charged with the policy's, survives an update, and false exempts", async () => {
    const { app, port } = await serveWith({ limits: "10/h" }, (routes) => {
      routes.get("/tight", { config: { rateLimit: { limits: "3/h" } } }, ok);
      routes.get("/free", { config: { rateLimit: false } }, ok).get("/plain", ok);
    });
    expect(await statuses(port, ...Array(5).fill("/tight"), "/free")).toEqual([200, 200, 200, 429, 429, 200]);
    app.rateLimit.update({ limits: "20/h" });
    expect(await statuses(port, "/tight")).toEqual([429]);
    expect((await send(port, "/plain")).headers["x-ratelimit-remaining"]).toBe("16");
  });

  test("rules see rewritten paths and unknown routes, and a later hook sees the body", async () => {
    const options = {
      hook: "preHandler",
      match: "/login",
      limits: "1/h",
      by: (request) => request.body?.account,
    };
    const { port } = await serveWith(options, (routes) => routes.post("/login", ok));
    const login = (path, account) => [
      path,
      { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify({ account }) },
    ];
    const requests = [
      login("/login", "a"),
      login("/v1/login", "a"),
      login("/login", "b"),
      "/login",
      "/login",
    ];
    expect(await statuses(port, ...requests)).toEqual([200, 429, 200, 404, 429]);
  });

  test("a bad policy or route rule stops the app from starting", async () => {
    await expect(serveWith({ limits: "x" }, () => {})).rejects.toThrow(/limits is "x"/);
    const addBad = (routes) => routes.get("/a", { config: { rateLimit: { max: 5 } } }, ok);
    await expect(serveWith({}, addBad)).rejects.toThrow(/\["GET \/a"\]\.config\.rateLimit\.max is not known/);
  });
});

describe("Nest", () => {
  const route = (path, ...decorators) => [() => "ok", Get(path), ...decorators];
  async function serveWith(module, ...controllers) {
    const app = await nestApp({ imports: [module], controllers });
    onTestFinished(() => app.close());
    await app.init();
    return listen(app.getHttpServer());
  }

  test("a controller's rule is shared by its handlers and charged with theirs", async () => {
    const routes = nestController([RateLimit({ limits: "3/h" })], {
      tight: route("tight", RateLimit({ limits: "1/h" })),
      plain: route("plain"),
      free: route("free", SkipRateLimit()),
    });
    const port = await serveWith(RateLimitModule.forRoot(), routes);
    const paths = ["/tight", "/tight", "/tight", "/plain", "/plain", "/plain", "/free"];
    expect(await statuses(port, ...paths)).toEqual([200, 429, 429, 200, 200, 429, 200]);
  });

  test("with globalGuard: false, the guard runs after the app's own", async () => {
    const authenticate = {
      canActivate(context) {
        const request = context.switchToHttp().getRequest();
        request.user = request.query.user;
        return true;
      },
    };
    const module = RateLimitModule.forRootAsync({
      globalGuard: false,
      useFactory: async () => ({ identity: { user: (request) => request.user }, by: "user", limits: "1/h" }),
    });
    const routes = nestController([], {
      guarded: route("a", UseGuards(authenticate, RateLimitGuard)),
      open: route("b"),
    });
    const port = await serveWith(module, routes);
    expect(await statuses(port, "/a?user=x", "/a?user=y", "/a?user=x", "/b", "/b")).toEqual([
      200, 200, 429, 200, 200,
    ]);
  });

  test("a bad decorator stops the app from starting", async () => {
    const routes = nestController([], { bad: route("a", RateLimit({ limits: "1/h", by: "user" })) });
    await expect(serveWith(RateLimitModule.forRoot(), routes)).rejects.toThrow(
      /Routes\.bad.*Set identity\.user/,
    );
  });
});

test("with headgate/fetch, each of the policy's functions also gets the handler's other arguments", async () => {
  const got = {};
  const noting =
    (name, value) =>
    (...args) => {
      got[name] = args.slice(-2);
      return value;
    };
  const limit = forFetch({ limits: "9/hour" });
  const rule = { name: "api", cost: noting("cost", 1), refundOn: noting("refundOn", false) };
  limit.update({
    ip: noting("ip", "192.0.2.1"),
    skip: noting("skip", false),
    identity: { user: noting("user", "ann"), tier: noting("tier", "free") },
    onDenied: noting("onDenied", "later"),
    rules: [
      {
        ...rule,
        by: ["ip", "user", noting("by", "key")],
        tiers: { paid: "9/hour" },
        overrides: noting("overrides", undefined),
        limits: "1/hour",
      },
    ],
  });
  const visit = () => limit(() => new Response())(new Request("http://app.test"), "context", "next");
  expect([(await visit()).status, (await visit()).status]).toEqual([200, 429]);
  const names = ["ip", "skip", "user", "tier", "onDenied", "by", "cost", "refundOn", "overrides"];
  expect(got).toEqual(Object.fromEntries(names.map((name) => [name, ["context", "next"]])));
});

describe("h3 2, with no Node server", () => {
  test("a plain value keeps its status, gets the headers, and is refunded by that status", async () => {
    const app = new H3().use(forH3({ limits: "2/hour", by: "global", refundOn: "2xx" }));
    app.get("/:status", (event) => {
      event.res.status = Number(event.context.params.status);
      return { hello: true };
    });
    const first = await app.request("/201");
    expect([first.status, first.headers.get("x-ratelimit-limit"), await first.json()]).toEqual([
      201,
      "2",
      { hello: true },
    ]);
    const answers = [];
    for (const status of [200, 200, 401, 401, 200]) answers.push((await app.request(`/${status}`)).status);
    expect(answers).toEqual([200, 200, 401, 401, 429]);
  });

  test("as a handler, where it could not see the response, it says what to write", async () => {
    const app = new H3({ silent: true, onError: ({ message }) => new Response(message, { status: 500 }) });
    app.get("/", forH3({ limits: "2/hour" }));
    expect(await (await app.request("/")).text()).toMatch(/Give it to app.use/);
  });
});

test("h3 and SvelteKit count by a field of the body", async () => {
  const policy = { limits: "1/hour", by: "body:user" };
  const parse = async (event) => {
    event.node.req.body = await readBody(event);
  };
  const v1 = createApp().use([eventHandler(parse), forH3(policy), eventHandler(readBody)]);
  const ports = [await listen(createServer(toNodeListener(v1)))];
  for (const framework of [FRAMEWORKS["h3 2"], FRAMEWORKS.SvelteKit].filter(Boolean))
    ports.push((await serve(framework, policy)).server.address().port);
  const as = (user) => [
    "/",
    { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify({ user }) },
  ];
  for (const port of ports)
    expect(await statuses(port, as("ann"), as("bob"), as("ann"))).toEqual([200, 200, 429]);
});

test("a body that comes in pieces, cut inside a character, has the key of a whole one", async () => {
  const handler = forFetch({ limits: "1/hour", by: "body:user" })(async (request) =>
    Response.json(await request.json()),
  );
  const bytesOf = (user) => new TextEncoder().encode(JSON.stringify({ user }));
  const inPieces = (user) => ReadableStream.from([...bytesOf(user)].map((byte) => Uint8Array.of(byte)));
  const post = (body) => handler(new Request("http://localhost/", { method: "POST", body, duplex: "half" }));

  expect(await (await post(inPieces("zoë"))).json()).toEqual({ user: "zoë" });
  expect((await post(inPieces("zoé"))).status).toBe(200);
  expect((await post(bytesOf("zoë"))).status).toBe(429);
});
