import QuickLRU from "quick-lru";
import { digest } from "../../digest.js";
import type { NamedKey } from "../../engine/named-key.js";
import type { Rule } from "../../engine/rule.js";
import type { EventListener } from "../../events.js";
import type { RuleAccounts } from "../../http/account-reader.js";
import { type KeySource, kindOf } from "../../http/key-source.js";
import { spell } from "../../http/keys/spelling.js";
import type { RuleSpec } from "../../http/read-rule.js";
import { type MaybeAsync, orElse } from "../../maybe-async.js";
import { show } from "../../options/option-error.js";
import { ownValue } from "../../options/read.js";
import { type Account, type AccountSource, fieldOf, type Shape } from "./account.js";
import { readOwnLimits } from "./own-limits.js";
import { type AccountSettings, fieldFor } from "./settings.js";

/** For each secret of a request: its account, if it has one. */
export type Found = (Account | undefined)[];

export const FOUND = Symbol("the request's accounts");

/** A request, or a check that stands for one. */
export interface Holder {
  [FOUND]?: MaybeAsync<Found>;
}

/** What a rule needs of the policy's accounts. */
export interface RuleContext {
  readonly settings: AccountSettings;
  readonly shape: Shape;
  readonly source: AccountSource;
  readonly report: EventListener;
  of(request: Holder): MaybeAsync<Found>;
  /** The customer, as events show them. */
  nameOf(account: Account | undefined): string | undefined;
}

/** A part of a rule's key that says which account it is: one of its fields, or else its secret. */
export interface Link {
  readonly kind: string;
  readonly position: number;
  readonly field: string | undefined;
}

const MAX_TEXTS = 10_000;
const REPEAT_MS = 60_000;

function linksOf(by: readonly KeySource[], settings: AccountSettings): Link[] {
  const secretKinds = [
    kindOf(settings.key),
    ...(settings.key.kind === "bearer" ? ["header:authorization"] : []),
  ];
  return by.flatMap((source, position) => {
    const [kind, field] = [kindOf(source), fieldFor(source, settings)];
    return field !== undefined || secretKinds.includes(kind) ? { kind, position, field } : [];
  });
}

/** Ties the keys of one rule to accounts, with a request or without one. */
export class AccountsOfRule implements RuleAccounts {
  readonly links: Link[];
  readonly askOverride: RuleAccounts["askOverride"];
  readonly lookUp: RuleAccounts["lookUp"];
  /** The link that is the secret, if events must name its customer. */
  readonly #secret: Link | undefined;
  /** What each text of own limits gives this rule. `null` stands for nothing. */
  readonly #overrides = new QuickLRU<string, unknown>({ maxSize: MAX_TEXTS });
  #reportedAt = -Infinity;

  constructor(
    private readonly accounts: RuleContext,
    private readonly spec: RuleSpec,
    private readonly opened: () => Rule,
  ) {
    this.links = linksOf(spec.by, accounts.settings);
    this.#secret = spec.warnAt.length > 0 ? this.links.find(({ field }) => field === undefined) : undefined;
    const field = spec.accountOverrides;
    if (field !== undefined)
      this.askOverride = (key, request) => this.#overrideOf(field, key, request as Holder);
    const isLookedUp = this.links.some((link) => link.field !== undefined);
    if (!isLookedUp && (this.askOverride || this.#secret)) this.lookUp = (request) => accounts.of(request);
  }

  tierOf(key: unknown): string | undefined {
    const { tierField } = this.accounts.settings;
    if (tierField === undefined || this.spec.tiers.size === 0) return undefined;
    const account = this.withKey(key);
    return account && (fieldOf(account, tierField) ?? "");
  }

  named(key: NamedKey): NamedKey {
    if (!this.#secret) return key;
    const value = this.partOf(key.given, this.#secret) ?? "";
    const user = this.accounts.nameOf(this.#find(this.#secret, value));
    return user === undefined ? key : { ...key, shown: key.shown.replace(digest(value), () => user) };
  }

  /** A known account that has this key. */
  withKey(key: unknown): Account | undefined {
    for (const link of this.links) {
      const account = this.#find(link, this.partOf(key, link));
      if (account && (this.links.length === 1 || this.#hasKey(account, key))) return account;
    }
    return undefined;
  }

  /** A key of several parts is an object, or a JSON list if it is given as the store has it. */
  partOf(key: unknown, { kind, position }: Link): string | undefined {
    let part = key;
    if (this.spec.by.length > 1)
      part =
        typeof key === "string"
          ? orElse(
              () => JSON.parse(key)[position],
              () => undefined,
            )
          : ownValue(key, kind);
    return typeof part === "string" || typeof part === "number" ? String(part) : undefined;
  }

  #find({ field }: Link, value: string | undefined): Account | undefined {
    const { source, settings } = this.accounts;
    if (!value) return undefined;
    return field === undefined ? source.known(spell(settings.key, value)) : source.withField(field, value);
  }

  #hasKey(account: Account, key: unknown): boolean {
    return this.links.every(
      (link) => link.field === undefined || fieldOf(account, link.field) === this.partOf(key, link),
    );
  }

  /** A request with several secrets must not lend one account's limits to another's key. */
  #ownerOf(key: unknown, found: Found): Account | undefined {
    if (found.length === 1) return found[0];
    if (this.links.some(({ field }) => field === undefined)) return this.withKey(key);
    const owners = found.filter((account) => account && this.#hasKey(account, key));
    return owners.length === 1 || this.links.length > 0 ? owners[0] : undefined;
  }

  /** The request's accounts have been looked up by now. */
  #overrideOf(field: string, key: unknown, request: Holder | undefined): unknown {
    const account = request ? this.#ownerOf(key, request[FOUND] as Found) : this.withKey(key);
    const text = fieldOf(account, field);
    if (text === undefined) return undefined;
    let override = this.#overrides.get(text);
    if (override === undefined) {
      override = this.#read(field, text, account) ?? null;
      this.#overrides.set(text, override);
    }
    return override;
  }

  #read(field: string, text: string, account: Account | undefined): unknown {
    const { accounts } = this;
    try {
      return readOwnLimits(text, this.spec, accounts.shape.limits.get(field) ?? [], this.opened());
    } catch (error) {
      if (performance.now() - this.#reportedAt < REPEAT_MS) return undefined;
      this.#reportedAt = performance.now();
      const whose = show(accounts.nameOf(account) ?? "an account");
      const message = `${whose} has the usual limits of the rule ${show(this.spec.name)}, as its ${(error as Error).message}`;
      accounts.report({ type: "account-invalid", message });
      return undefined;
    }
  }
}
