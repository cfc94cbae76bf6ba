import type { IncomingMessage, ServerResponse } from "node:http";
import { sendError } from "../api/exchange.js";
import { type Outcome, PROBLEM_TYPE } from "../policy/response.js";
import { pathOf } from "../policy/routes/path.js";
import type { ServiceGate } from "./live-policy.js";
import type { Log } from "./log.js";

export type Answerer = (
  request: IncomingMessage,
  response: ServerResponse,
  outcome: Outcome | undefined,
) => void;

const MAX_LOGGED_PATH = 500;

export function sendProblem(response: ServerResponse, { problem, headers }: Outcome): void {
  const body = JSON.stringify(problem);
  const about = ["content-type", PROBLEM_TYPE, "content-length", `${Buffer.byteLength(body)}`];
  response.writeHead(problem?.status as number, [...headers, ...about]).end(body);
}

/** Puts requests to the policy, and logs what goes wrong for them. */
export class Doorman {
  constructor(
    readonly gate: ServiceGate,
    readonly log: Log,
  ) {}

  /** Calls `answer` with the outcome, at once if it can. Never throws. */
  judge(request: IncomingMessage, response: ServerResponse, answer: Answerer): void {
    try {
      const handled = this.gate.handle(request);
      if (!(handled instanceof Promise)) this.#conclude(request, response, handled, answer);
      else {
        handled
          .then((outcome) => this.#conclude(request, response, outcome, answer))
          .catch((error) => this.fail(response, error));
      }
    } catch (error) {
      this.fail(response, error);
    }
  }

  fail(response: ServerResponse, error: unknown): void {
    if (sendError(response, error)) return;
    this.log.sample("error", "request-failed", () => ({ message: String((error as Error)?.stack ?? error) }));
  }

  #conclude(
    request: IncomingMessage,
    response: ServerResponse,
    outcome: Outcome | undefined,
    answer: Answerer,
  ): void {
    const problem = outcome?.problem;
    if (problem) {
      this.log.sample("info", "denied", () => {
        const { framework, clients } = this.gate.policy;
        return {
          message: problem.detail,
          status: problem.status,
          rule: outcome.decision?.rule,
          client: clients.find(request)?.address,
          method: framework.method(request),
          // A query may hold a secret.
          path: pathOf(framework.target(request)).slice(0, MAX_LOGGED_PATH),
        };
      });
    }
    answer(request, response, outcome);
  }
}
