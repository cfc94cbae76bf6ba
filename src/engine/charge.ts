import { isConcurrency, type Receipt } from "../algorithms/algorithm.js";
import { Kind, newReceipt, type OnSpent, Operation } from "../algorithms/operation.js";
import { namesOf, type Rule, type RuleLimit } from "./rule.js";

/** One value for all of a rule's limits, or one for each by name. */
export type PerLimit<T> = T | ReadonlyMap<string, T>;

/** An operation that knows which rule it is for. */
export class Charge extends Operation {
  declare readonly of: RuleLimit;
  /** Under a global rule, whose key names nobody: the client's address, for a monitor. */
  declare client?: string | undefined;
  /** Addresses whose blocks refuse it: a part of its key, or its request's while the instance catches up on blocks. */
  declare addresses?: readonly string[];

  constructor(
    kind: Kind,
    of: RuleLimit,
    key: string,
    amount: number,
    receipt: Receipt | undefined,
    onSpent: OnSpent | undefined,
  ) {
    super(kind, of.counter, of.rate, key, amount, receipt, onSpent);
    this.of = of;
  }
}

/** What may become of a charge afterwards. */
export const enum Later {
  /** Nothing: nobody sees the work end. */
  Nothing,
  /** What its rule says: it may be settled, refunded or released. */
  ByRule,
  /** It is pending until its holder settles it. */
  Settled,
  /** It is refunded if its caller gives up first. */
  Undone,
}

function isPending({ options, wasSettled }: Rule, later: Later): boolean {
  if (later !== Later.ByRule) return later === Later.Settled;
  return options.refunds || (options.metered && (wasSettled || options.banMs > 0));
}

/** A charge for each limit. A cost left out is 1, and so is the cost of a concurrency slot. */
export function chargesUnder(
  limits: readonly RuleLimit[],
  keys: PerLimit<string>,
  costs: PerLimit<number>,
  later: Later,
  shownKey?: string,
  kind: Kind.Charge | Kind.Peek = Kind.Charge,
): Charge[] {
  return limits.map((of) => {
    const { rule, rate } = of;
    const slot = isSlot(of);
    const key = typeof keys === "string" ? keys : (keys.get(rate.name) as string);
    const amount = slot ? 1 : typeof costs === "number" ? costs : (costs.get(rate.name) ?? 1);
    const refundable =
      later === Later.ByRule ? slot || rule.options.metered || rule.options.refunds : later !== Later.Nothing;
    const receipt = refundable
      ? newReceipt(amount, !slot && amount > 0 && isPending(rule, later))
      : undefined;
    const onSpent = rule.watcherOf(of, shownKey ?? key);
    return new Charge(receipt ? Kind.Reserve : kind, of, key, amount, receipt, onSpent);
  });
}

/** The same limit and key under another kind of operation. */
export function chargeOf(
  kind: Kind,
  of: RuleLimit,
  key: string,
  amount: number,
  receipt?: Receipt,
  shownKey = key,
): Charge {
  return new Charge(kind, of, key, amount, receipt, of.rule.watcherOf(of, shownKey));
}

export const isSlot = ({ rate }: Pick<Charge, "rate">): boolean => isConcurrency(rate);

/** The names that a cost may use: those of the rule's limits, and of the key's own. */
export const costNames = (rule: Rule, limits: readonly Pick<RuleLimit, "rate">[]): string[] =>
  limits.some(({ rate }) => !rule.limitNames.includes(rate.name))
    ? [...new Set([...rule.limitNames, ...namesOf(limits.map(({ rate }) => rate))])]
    : rule.limitNames;
