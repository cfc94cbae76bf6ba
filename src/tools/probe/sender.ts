import { type Answer, type Load, runLoad } from "./load-step.js";
import { sendOnce, type Target } from "./target.js";

export interface Bounds {
  readonly maxTimeMs: number;
  readonly maxRequests: number;
}

/** All that a probe sends goes through here, and counts against its bounds. */
export class Sender {
  readonly answers: Answer[] = [];
  readonly startedAt = performance.now();
  /** Those that may have been sent. */
  #requests = 0;

  constructor(
    private readonly target: Target,
    private readonly bounds: Bounds,
  ) {}

  /** The bound that this much more would pass, if any. */
  exceeds(requests: number, ms: number): "time" | "requests" | undefined {
    if (performance.now() - this.startedAt + ms > this.bounds.maxTimeMs) return "time";
    return this.#requests + requests > this.bounds.maxRequests ? "requests" : undefined;
  }

  async once(): Promise<Answer> {
    this.#requests++;
    const answer = await sendOnce(this.target, this.startedAt + this.bounds.maxTimeMs - performance.now());
    this.answers.push(answer);
    return answer;
  }

  async load(load: Load): Promise<Answer[]> {
    this.#requests += load.rate * load.seconds;
    const answers = await runLoad(this.target, load);
    for (const answer of answers) this.answers.push(answer);
    return answers;
  }
}
