import type { Counter } from "../algorithms/operation.js";
import { type Limit, toRate } from "../algorithms/rate.js";
import { adopt, type MaybeAsync } from "../maybe-async.js";
import { hasForm, type LimitForm, type LimitMaker, readForm, readLimitList } from "../options/limit.js";
import { type OptionPath, under } from "../options/option-error.js";
import type { QuotaSettings } from "../options/quota.js";
import {
  assertKnownNames,
  isByName,
  NO_LIMITS,
  readSizes,
  type Sizes,
  saysUnlimited,
  withSize,
} from "../options/sizes.js";
import type { NamedKey } from "./named-key.js";
import type { OpenLimit } from "./open-limit.js";

/** A key's own limits, or its own sizes for the usual ones. */
export type OverrideOn<R> = OpenLimit<R>[] | Sizes;

/** What overrides need of their rule. */
interface Overridable<R> {
  readonly keyKind: string;
  readonly limitNames: string[];
  readonly options: QuotaSettings & {
    readonly tiers: ReadonlyMap<string, unknown>;
    readonly rangeOf?: ((key: string) => string | undefined) | undefined;
  };
  limitsFor(keyKind: string, tier?: string): OpenLimit<R>[];
}

const MAX_FORMS = 32;

/** A way of writing a limit, with the counter that all its sizes share once one has been opened. */
interface OpenForm extends LimitForm {
  counter: Counter | undefined;
  /** The largest size that has been opened. */
  largest: number;
}

/** The limits that single keys have under one rule, in place of its own. */
export class Overrides<R extends Overridable<R>> {
  readonly #fixed: Map<string, OverrideOn<R>>;
  /** The largest size that an override has given each of the usual limits. */
  readonly #largest = new Map<OpenLimit<R>, number>();
  readonly #forms: OpenForm[] = [];
  #noLimits: OpenLimit<R>[] | undefined;

  /** `open` opens limits on the rule's counters, and throws if the store cannot keep one. */
  constructor(
    private readonly rule: R,
    private readonly open: (limits: readonly Limit[], keyKind: string) => OpenLimit<R>[],
  ) {
    const { fixedOverrides, tiers } = rule.options;
    this.#fixed = new Map(
      [...fixedOverrides].map(([key, own]) => [key, own instanceof Map ? own : open(own, rule.keyKind)]),
    );
    for (const sizes of fixedOverrides.values())
      if (sizes instanceof Map)
        for (const tier of [undefined, ...tiers.keys()])
          this.apply(rule.limitsFor(rule.keyKind, tier), sizes);
  }

  /** The key's own limits, if it has any. It fails if the user's function does, or gives a bad answer. */
  of(key: NamedKey, request?: unknown): MaybeAsync<OverrideOn<R> | undefined> {
    const { askOverride, rangeOf } = this.rule.options;
    if (!askOverride)
      return this.#fixed.get(key.stored) ?? (rangeOf && this.#fixed.get(rangeOf(key.stored) ?? ""));
    const answer = adopt(askOverride(key.given, request));
    return answer instanceof Promise
      ? answer.then((value) => this.#readAnswer(value, key))
      : this.#readAnswer(answer, key);
  }

  /** Reads limits that come with a call, and opens them on this rule's counters. */
  read(value: unknown, path: OptionPath): OpenLimit<R>[] {
    try {
      return readLimitList(value, this.#maker);
    } catch (error) {
      throw under(path, error);
    }
  }

  /** The limits of a key that has this override, and would else have the `usual` ones. */
  apply(usual: OpenLimit<R>[], override: OverrideOn<R> | undefined): OpenLimit<R>[] {
    if (!(override instanceof Map)) return override ?? usual;
    const kept = usual.filter(({ rate }) => override.get(rate.name) !== Infinity);
    if (kept.length === 0) return this.#unlimited();
    return kept.map((of) => {
      const size = override.get(of.rate.name);
      if (size === undefined) return of;
      const limit = withSize(of.limit, size);
      // A store may refuse a log for its size.
      if (size > (this.#largest.get(of) ?? of.limit.limit)) {
        this.open([limit], of.keyKind);
        this.#largest.set(of, size);
      }
      return {
        rule: this.rule,
        keyKind: of.keyKind,
        counter: of.counter,
        rate: toRate(limit),
        limit,
        resizes: of,
      };
    });
  }

  #unlimited(): OpenLimit<R>[] {
    this.#noLimits ??= this.open(NO_LIMITS, this.rule.keyKind);
    return this.#noLimits;
  }

  #readAnswer(value: unknown, key: NamedKey): OverrideOn<R> | undefined {
    if (value === undefined || value === null) return undefined;
    try {
      if (saysUnlimited(value)) return this.#unlimited();
      if (!isByName(value)) return readLimitList(value, this.#maker);
      const sizes = readSizes(value, []);
      assertKnownNames(sizes, this.rule.limitNames, []);
      return sizes;
    } catch (error) {
      throw under([...this.rule.options.optionPath, "overrides()", key.shown], error);
    }
  }

  /**
   * Overrides are read at each check, and reading a limit's form is the costly part. Customers' limits
   * mostly differ in their size and billing date alone, so the latest few forms are kept.
   */
  readonly #maker: LimitMaker<OpenForm, OpenLimit<R>> = {
    formOf: (input, sizeLength) => {
      for (const form of this.#forms) if (hasForm(input, sizeLength, form)) return form;
      const form = { ...readForm(input, sizeLength), counter: undefined, largest: 0 };
      if (this.#forms.push(form) > MAX_FORMS) this.#forms.shift();
      return form;
    },
    make: (limit, form) => {
      // A store may refuse a log for its size.
      if (!form.counter || limit.limit > form.largest) {
        form.counter = this.open([limit], this.rule.keyKind)[0].counter;
        form.largest = limit.limit;
      }
      return {
        rule: this.rule,
        keyKind: this.rule.keyKind,
        counter: form.counter,
        rate: toRate(limit),
        limit,
      };
    },
    nameOf: ({ rate }) => rate.name,
  };
}
