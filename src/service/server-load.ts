/** The governor reads four times a second, so this is a second. */
const WINDOW_READS = 4;
/** The load is full when this share of the upstream's answers are slow or failed. */
const FULL_SHARE = 0.1;
/** One bad answer among a few is no overload. */
const LEAST_CALLS = 20;
const POSTED_HOLDS_MS = 30_000;

export interface UpstreamCall {
  readonly sentAt: number;
}

/** The load of the protected server: from its answers or from a figure that it posts, whichever is more. */
export class ServerLoad {
  /** An answer is slow after this long. `undefined` while the policy is not adaptive. */
  latencyMs: number | undefined;
  /** The oldest first. */
  readonly #unanswered = new Set<UpstreamCall>();
  readonly #window = [{ calls: 0, bad: 0 }];
  #posted = { load: 0, until: 0 };

  /** Call it once the request has gone whole, so that a slow client cannot pass for a slow server. */
  sent(): UpstreamCall | undefined {
    if (this.latencyMs === undefined) return undefined;
    const call = { sentAt: performance.now() };
    this.#unanswered.add(call);
    return call;
  }

  ended(call: UpstreamCall | undefined, failed: boolean): void {
    if (this.latencyMs === undefined || (call && !this.#unanswered.has(call))) return;
    this.forget(call);
    this.#window[0].calls++;
    if (failed || (call && this.#isLate(call))) this.#window[0].bad++;
  }

  /** For a call whose client has left. */
  forget(call: UpstreamCall | undefined): void {
    if (call) this.#unanswered.delete(call);
  }

  post(load: number): void {
    this.#posted = { load, until: performance.now() + POSTED_HOLDS_MS };
  }

  readonly read = (): number => {
    for (const call of this.#unanswered) {
      if (!this.#isLate(call)) break;
      this.ended(call, true);
    }
    const total = (of: "calls" | "bad"): number => this.#window.reduce((sum, part) => sum + part[of], 0);
    const measured = total("bad") / Math.max(LEAST_CALLS, total("calls")) / FULL_SHARE;
    this.#window.unshift({ calls: 0, bad: 0 });
    this.#window.splice(WINDOW_READS);
    return Math.min(1, Math.max(measured, performance.now() < this.#posted.until ? this.#posted.load : 0));
  };

  #isLate({ sentAt }: UpstreamCall): boolean {
    return performance.now() - sentAt > (this.latencyMs ?? Infinity);
  }
}
