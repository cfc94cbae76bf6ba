import type { NamedKey } from "../engine/named-key.js";
import type { Rule } from "../engine/rule.js";
import type { MaybeAsync } from "../maybe-async.js";
import type { KeySource } from "./key-source.js";
import type { Values } from "./keys/header-values.js";
import type { RuleSpec } from "./read-rule.js";

/** Where a policy keeps its `AccountReader`. Only the service and the tools give one, so it is not an option. */
export const ACCOUNTS = Symbol("the policy's accounts");

/** What a policy asks of the accounts that API keys belong to. */
export interface AccountReader {
  /** Where a request has its API key. */
  readonly key?: KeySource;
  /** That field of each of the request's accounts. */
  field(request: never, name: string): MaybeAsync<Values>;
  /** `opened` may be called once the rule is open. */
  forRule?(spec: RuleSpec, opened: () => Rule): RuleAccounts;
}

/** What accounts say of one rule's keys. `key` is a value of its `by`, or an object of them by kind. */
export interface RuleAccounts {
  /** The key's own limits, from the request's account, or with no request from an account that has this key. */
  readonly askOverride: ((key: unknown, request: unknown) => unknown) | undefined;
  /** Looks the request's accounts up, if `askOverride` or `named` needs that. */
  readonly lookUp: ((request: never) => unknown) | undefined;
  /** The tier of an account that has this key, which is empty if it has none. */
  tierOf(key: unknown): string | undefined;
  /** The key, shown with the account's user in place of the hash of an API key. */
  named(key: NamedKey): NamedKey;
}
