import type { Request, RequestHandler, Response } from "express";
import { Gate } from "../policy/gate.js";
import type { Controls, Policy } from "../policy/policy.js";
import { admit, continueWith, type NodeOnDenied } from "./connect.js";
import { express } from "./express-request.js";

export type ExpressPolicy = Policy<Request, NodeOnDenied<Request, Response>>;

/**
 * Middleware for Express 4 and 5, for the app, a router or one route. Handlers can read `req.rateLimit`.
 *
 * @example
 * app.use(rateLimit({ limits: "100/minute" }));
 */
export function rateLimit(policy: ExpressPolicy): RequestHandler & Controls<ExpressPolicy> {
  const gate = new Gate<Request, NodeOnDenied<Request, Response>>(express, policy);
  const middleware: RequestHandler = (request, response, next) =>
    continueWith(() => admit(gate, request, response), next);
  return Object.assign(middleware, gate.controls);
}
