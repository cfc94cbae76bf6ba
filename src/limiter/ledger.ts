import { ALGORITHMS, type Limit, toRate } from "../algorithms/rate.js";
import { combine, type Verdict } from "../decision.js";
import { type EventListener, eventReporter } from "../events.js";
import { formatDuration } from "../options/duration.js";
import { badValue, OptionError } from "../options/option-error.js";
import { readFunction, readName } from "../options/read.js";
import { memoryStore } from "../stores/memory/memory-store.js";
import { type Counter, closedError, MAX_STEPS, type Step, type Store } from "../stores/store.js";

/** The options that limiters and HTTP policies share. */
export interface LedgerOptions {
  /** Limiters with one name share their counts on a store. Required with a shared store. */
  name?: string;
  /** Default: a memory store of its own, which counts in this process only. */
  store?: Store;
  /** Gets each event. Default: one line on standard error. */
  onEvent?: EventListener;
}

export const LEDGER_OPTIONS = ["name", "store", "onEvent"] as const;

let unnamedLedgers = 0;
let workerWasTold = false;

function tellClusterWorkerOnce(report: EventListener): void {
  // Not an import, which runtimes other than Node could not load.
  const cluster = globalThis.process?.getBuiltinModule?.("node:cluster") as
    | { isWorker?: boolean }
    | undefined;
  if (workerWasTold || !cluster?.isWorker) return;
  workerWasTold = true;
  const message =
    "this cluster worker counts by itself, so each worker allows the whole limit. " +
    "To share it, pass store: redisStore({ url }). To keep counts apart, pass store: memoryStore().";
  report({ type: "per-process", message });
}

function readStore(value: Store | undefined): Store {
  if (value === undefined) return memoryStore();
  if (typeof value?.open === "function" && typeof value.attach === "function") return value;
  // A text is not shown: it is likely a URL, which may hold a password.
  const shown = typeof value === "string" ? "…" : value;
  throw badValue(["store"], shown, 'Give memoryStore(), or redisStore({ url }) from "headgate/redis".');
}

export function readLedgerName({ name, store }: LedgerOptions): string | undefined {
  if (name !== undefined) return readName(name, ["name"]);
  if (!store?.shared) return undefined;
  throw badValue(["name"], name, 'A shared store keeps limiters apart by name: give one, such as "api".');
}

/** The named account of a limiter or a policy on its store: opens counters and gets decisions. */
export class Ledger {
  readonly store: Store;
  readonly report: EventListener;
  closed = false;
  /** An escaped name never has a `$`, so no named ledger meets an unnamed one. */
  readonly #idPrefix: string;
  readonly #name: string | undefined;
  readonly #detach: () => Promise<void>;
  readonly #ownsStore: boolean;

  /** Attaches to the store, so make it after every other option has been read. */
  constructor({ name, store, onEvent }: LedgerOptions) {
    this.report = eventReporter(readFunction(onEvent, ["onEvent"]));
    this.store = readStore(store);
    this.#ownsStore = store === undefined;
    this.#name = readLedgerName({ name, store });
    this.#idPrefix = this.#name === undefined ? `$${++unnamedLedgers}` : encodeURIComponent(this.#name);
    this.#detach = this.store.attach(this.report);
    if (this.#ownsStore) tellClusterWorkerOnce(this.report);
  }

  /** The size is no part of a counter's id, so a change of size or plan keeps what has been spent. */
  open(limit: Limit, rule = "", keyKind = ""): Counter {
    const period = formatDuration(limit.perMs);
    const parts = [
      rule,
      limit.name === period ? "" : limit.name,
      ALGORITHMS[limit.algorithm].tag,
      period,
      keyKind,
    ];
    return this.store.open({
      ...toRate(limit),
      id: [this.#idPrefix, ...parts.map(encodeURIComponent)].join(":"),
    });
  }

  apply(steps: readonly Step[]): Verdict[] | Promise<Verdict[]> {
    if (this.closed) throw closedError("limiter");
    if (steps.length > MAX_STEPS) {
      throw new RangeError(
        `headgate: ${steps.length} limits apply to one request. The most is ${MAX_STEPS}.`,
      );
    }
    return this.store.apply(steps);
  }

  decide(steps: readonly Step[]): Verdict | Promise<Verdict> {
    const verdicts = this.apply(steps);
    return Array.isArray(verdicts) ? combine(verdicts) : verdicts.then(combine);
  }

  /** An update may leave out the name and the store, or repeat them. Changing either would lose the counts. */
  assertUnchanged({ name = this.#name, store = this.store }: LedgerOptions): void {
    const sameStore =
      store === this.store || (store.address !== undefined && store.address === this.store.address);
    if (name === this.#name && sameStore) return;
    throw new OptionError(
      [sameStore ? "name" : "store"],
      "cannot change in an update. Make a new middleware for that.",
    );
  }

  async close(): Promise<void> {
    this.closed = true;
    await this.#detach();
    if (this.#ownsStore) await this.store.close();
  }
}
