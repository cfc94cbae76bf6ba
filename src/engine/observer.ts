import type { Operation } from "../algorithms/operation.js";
import type { BlockList } from "../blocks/block-list.js";
import type { BlockCause } from "../blocks/list-format.js";
import type { LimitDecision, LimitStatus } from "../decision.js";
import type { EventListener } from "../events.js";
import type { MaybeAsync } from "../maybe-async.js";
import type { FleetAccess } from "../stores/contract/fleet.js";
import type { Store } from "../stores/contract/store.js";
import type { Charge } from "./charge.js";
import type { Override, Rule, RuleLimit } from "./rule.js";

/** Hears what an engine decides. Its calls are on the request's path: they must be quick, and never throw. */
export interface Observer {
  /**
   * The charges of a rule are side by side. A request's enforced rules come in one call, and each shadow
   * rule in a call of its own. `first` is true for the first of these calls.
   */
  decided(charges: readonly Charge[], decisions: readonly LimitStatus[], first: boolean): void;
  /** Each list of operations that the store has decided: charges, and the refunds and spends that settle them. */
  applied?(operations: readonly Operation[], decisions: readonly LimitStatus[]): void;
  /** A request from an address on the deny list. */
  forbade?(key: string): void;
  storeAnswered?(ms: number): void;
  stop?(): Promise<void>;
}

export interface RuleSummary {
  readonly name: string;
  readonly shadow: boolean;
  /** Such as `100/1m by ip`. */
  readonly description: string;
}

/** Where an address or a range stands under a whole policy. */
export interface AddressStatus {
  /** In its one spelling. An IPv6 client is its network. */
  readonly key: string;
  /** Whether it is more than one client. */
  readonly isRange: boolean;
  /** The policy's list that has it, if one does. */
  readonly listed: "deny" | "allow" | undefined;
  /** The address or range whose block covers it for longest. */
  readonly block: { readonly key: string; readonly remainingMs: number } | undefined;
}

export interface Addresses {
  /** `undefined` if the text is neither an address nor a range. */
  statusOf(text: unknown): AddressStatus | undefined;
  /** Refuses it under the whole policy, on every instance. 0 lifts its block. */
  block(key: string, ms: number): Promise<void>;
}

/** Names a key. `by` is its kind, such as `ip` or `header:x-api-key`. Without `rule`, it is every rule. */
export interface KeyQuery {
  readonly key: unknown;
  readonly by?: string | undefined;
  readonly rule?: string | undefined;
}

/** One limit that a key is counted under. */
export interface KeyLimit {
  readonly of: RuleLimit;
  /** `undefined` for the rule's own limits, and for an override. */
  readonly tier: string | undefined;
  readonly override: boolean;
  /** The tier that the key is in, if the policy can tell without a request. Empty if it is in none. */
  readonly keysTier?: string | undefined;
  /** As the store has it. */
  readonly key: string;
  /** As events show it, if that differs. */
  readonly shown?: string;
}

/** What a monitor may read of an engine, and do through it. */
export interface MonitoredEngine {
  readonly name: string | undefined;
  readonly store: Store;
  readonly fleet: FleetAccess;
  readonly blocks: BlockList;
  /** The part of each limit that `adaptive` keeps in force. */
  readonly factor: number;
  readonly report: EventListener;
  listen(listener: EventListener): void;
  apply(operations: readonly Operation[]): MaybeAsync<LimitDecision[]>;
  edit(operations: readonly Operation[], cause: BlockCause): MaybeAsync<LimitDecision[]>;
}

/** A limiter or a policy, as a monitor sees it. */
export interface MonitoredLimiter {
  readonly engine: MonitoredEngine;
  rules(): (RuleSummary & { readonly rule: Rule })[];
  /** What all instances should agree on, with no address or secret. It is the same object until the policy changes. */
  settings(): object;
  /** Only a policy has them. */
  readonly addresses?: Addresses;
  /** Rejects if the query names no rule or kind that there is. */
  limitsOf(query: KeyQuery): Promise<KeyLimit[]>;
}

/** Make one with `createMonitor` from `headgate/monitor`. */
export interface LimiterMonitor {
  watch(limiter: MonitoredLimiter): Observer;
}

/** Every limit of the rule that the key may be counted under: the rule's own, each tier's, and the key's override. */
export function keyLimitsOf(rule: Rule, keyKind: string, key: string, override: Override = []): KeyLimit[] {
  const [sizes, own] = override instanceof Map ? [override, []] : [undefined, override];
  const usual = [undefined, ...rule.options.tiers.keys()].flatMap((tier) =>
    rule.overrides
      .apply(rule.limitsFor(keyKind, tier), sizes)
      .map((of) => ({ of, tier, override: false, key })),
  );
  return [...usual, ...own.map((of) => ({ of, tier: undefined, override: true, key }))];
}
