import { setTimeout as sleep } from "node:timers/promises";
import type { RequestHandler } from "express";
import type { Decision } from "../decision.js";
import { createLimiter, type LimiterOptions } from "../limiter/limiter.js";

declare global {
  namespace Express {
    interface Request {
      rateLimit?: Decision;
    }
  }
}

/**
 * Limits every request that reaches it, by the client's address.
 *
 * @example
 * app.use(rateLimit({ limits: "100/minute" }));
 */
export function rateLimit(options: LimiterOptions): RequestHandler & { close(): Promise<void> } {
  const limiter = createLimiter(options);
  const middleware: RequestHandler = async (req, res, next) => {
    let decision: Decision;
    try {
      decision = await limiter.check(req.ip ?? "unknown");
    } catch (error) {
      return next(error);
    }
    req.rateLimit = decision;
    res.setHeader("X-RateLimit-Limit", decision.limit);
    res.setHeader("X-RateLimit-Remaining", decision.remaining);
    res.setHeader("X-RateLimit-Reset", Math.ceil((Date.now() + decision.resetMs) / 1000));
    if (decision.allowed) {
      if (decision.delayMs > 0) await sleep(decision.delayMs);
      if (!req.socket.destroyed) next();
      return;
    }
    const seconds = Math.ceil(decision.retryAfterMs / 1000);
    if (seconds < Infinity) res.setHeader("Retry-After", seconds);
    const detail = `The limit "${decision.name}" is used up.${seconds < Infinity ? ` Retry in ${seconds} s.` : ""}`;
    res
      .status(429)
      .type("application/problem+json")
      .json({ title: "Too Many Requests", status: 429, detail });
  };
  return Object.assign(middleware, { close: limiter.close });
}
