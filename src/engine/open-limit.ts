import type { Rate } from "../algorithms/algorithm.js";
import type { Counter } from "../algorithms/operation.js";
import type { Limit } from "../algorithms/rate.js";

/** One limit of a rule `R`, with its counter open for one kind of key. */
export interface OpenLimit<R> {
  readonly rule: R;
  /** Such as `ip` or `header:x-api-key`. Each kind of key has counts of its own. */
  readonly keyKind: string;
  readonly counter: Counter;
  readonly rate: Rate;
  /** As it was configured. */
  readonly limit: Limit;
  /** The limit of the rule or the tier to which an override has given this size. */
  readonly resizes?: OpenLimit<R>;
}
