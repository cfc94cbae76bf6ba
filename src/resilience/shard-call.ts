import { isPeek, type Operation } from "../algorithms/operation.js";
import type { LimitDecision } from "../decision.js";
import type { Call, Failure, Shard, Snapshot } from "../stores/driver.js";
import { TimedCall } from "./watchdog.js";

export type Snapshots = readonly (Snapshot | undefined)[] | undefined;

/** What became of a call that was not answered in time. A key in an unknown format is `unwritable`. */
export type Fate =
  { decisions: LimitDecision[]; storeNow: number } | "not-applied" | "unknown" | "unwritable";

/** Gets one of the two calls, once. It is a class for the reason given at `Operation`. */
export class Caller {
  constructor(
    readonly answered: (decisions: LimitDecision[], snapshots: Snapshots) => void,
    /** The scope is `call` if the answer is merely late. It may return a function, to hear the call's fate. */
    readonly unanswered: (failure: Failure) => ((fate: Fate) => void) | undefined,
    /** Whether `unanswered` may return a function. */
    readonly tracksFate = true,
  ) {}
}

/** What a call needs of its connection. */
interface Owner {
  /** The withdrawn calls whose callers wait to hear their fate. */
  readonly inDoubt: Set<ShardCall>;
  onResolve(call: ShardCall, decisions: LimitDecision[], storeNow: number, snapshots: Snapshots): void;
  onReject(call: ShardCall, failure: Failure): void;
}

/** A call is answered in time, or else it is withdrawn and later concluded with its fate. */
export class ShardCall extends TimedCall implements Call {
  mayHaveRun = false;
  withdrawn = false;
  wantsFate: boolean;
  private onFate: ((fate: Fate) => void) | undefined;

  constructor(
    private readonly owner: Owner,
    readonly shard: Shard,
    readonly operations: readonly Operation[],
    readonly caller: Caller,
  ) {
    super();
    this.wantsFate = caller.tracksFate && !isPeek(operations[0].kind);
  }

  resolve(decisions: LimitDecision[], storeNow: number, snapshots?: Snapshots): void {
    this.owner.onResolve(this, decisions, storeNow, snapshots);
  }

  reject(failure: Failure): void {
    this.owner.onReject(this, failure);
  }

  /** Answers the caller without the store, unless that has been done, and tells it the fate if that is plain. */
  withdraw(failure: Failure): void {
    if (!this.withdrawn) {
      this.withdrawn = true;
      this.onFate = this.caller.unanswered(failure);
      if (this.onFate) this.owner.inDoubt.add(this);
    }
    if (failure.scope === "key") this.tell("unwritable");
    else if (!this.mayHaveRun) this.tell("not-applied");
  }

  /** Stops waiting for a withdrawn call. Give no fate if the shard has said all that it knows. */
  conclude(fate: Fate = this.mayHaveRun ? "unknown" : "not-applied"): void {
    this.unwatch();
    this.tell(fate);
  }

  private tell(fate: Fate): void {
    this.wantsFate = false;
    if (this.owner.inDoubt.delete(this)) this.onFate?.(fate);
  }
}
