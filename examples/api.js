// An API behind Headgate. PORT sets its port; REDIS_URL shares its counts through Redis.
import { randomUUID } from "node:crypto";
import express from "express";
import { loadPolicy } from "headgate/config";
import { rateLimit } from "headgate/express";
import { createMonitor } from "headgate/monitor";

// Stands in for real authentication.
const ACCOUNTS = new Map([
  ["Bearer free-token", { id: "free-user", plan: "free" }],
  ["Bearer paid-token", { id: "paid-user", plan: "paid" }],
]);
const accountOf = (req) => ACCOUNTS.get(req.headers.authorization);

const policy = await loadPolicy(new URL("policy.yaml", import.meta.url));
const identity = { user: (req) => accountOf(req)?.id, tier: (req) => accountOf(req)?.plan };

const monitor = createMonitor();
const token = randomUUID();

const app = express();
app.use("/headgate", monitor.admin({ token }));
app.use(rateLimit({ ...policy, identity, monitor }));
app.get("/health", (_req, res) => res.json({ ok: true }));
app.get("/api/search", (req, res) => res.json({ results: [], remaining: req.rateLimit.remaining }));
app.get("/api/profile", (req, res) => res.json(accountOf(req) ?? { id: null }));
app.post("/api/send-email", (_req, res) => res.json({ sent: true }));
app.post("/api/login", (_req, res) => res.status(401).json({ error: "wrong password" }));

const server = app.listen(Number(process.env.PORT || 3000), "127.0.0.1", (error) => {
  if (error) throw error;
  const origin = `http://127.0.0.1:${server.address().port}`;
  console.log(
    `The example API is at ${origin}, under examples/policy.yaml, in ${policy.store ? "Redis" : "memory"}.`,
  );
  console.log(`Its dashboard is at ${origin}/headgate/#token=${token}`);
  console.log('Sign in with "Authorization: Bearer free-token" or "Bearer paid-token". To run into a 429:');
  console.log(`  curl -i -X POST "${origin}/api/send-email?try=[1-11]"`);
});
