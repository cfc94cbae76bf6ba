import { randomUUID } from "node:crypto";
import { runProgram } from "./run-program.js";

/**
 * Starts a process for each clock skew (in minutes). When all are connected, each makes its checks on
 * one key at once. `store` is source text. Returns how many checks passed.
 */
export async function race({ store, limits, checks, skews }) {
  const name = randomUUID();
  const racer = (skew) => `
    const realNow = Date.now;
    Date.now = () => realNow() + ${skew * 60_000};
    const { createLimiter } = await import("headgate");
    const options = { store: ${store}, timeout: "20s" };
    const limiter = createLimiter({ ...options, name: "${name}", limits: ${JSON.stringify(limits)} });
    const barrier = createLimiter({ ...options, name: "${name}-start", limits: "${skews.length}/hour" });
    await barrier.check("ready");
    while ((await barrier.peek("ready")).allowed) await new Promise((resolve) => setTimeout(resolve, 1));
    const decisions = await Promise.all(Array.from({ length: ${checks} }, () => limiter.check("key")));
    console.log(decisions.filter(({ allowed }) => allowed).length);
    await Promise.all([limiter.close(), barrier.close()]);`;
  const outputs = await Promise.all(skews.map((skew) => runProgram(racer(skew))));
  return outputs.reduce((passed, { stdout }) => passed + Number(stdout), 0);
}
