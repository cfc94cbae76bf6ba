import { ALGORITHMS, type Limit, toRate } from "../algorithms/rate.js";
import { combine, type Verdict } from "../decision.js";
import { type EventListener, eventReporter } from "../events.js";
import { formatDuration } from "../options/duration.js";
import { badValue } from "../options/option-error.js";
import { readFunction, readName } from "../options/read.js";
import { memoryStore } from "../stores/memory/memory-store.js";
import { type Counter, closedError, type Step, type Store } from "../stores/store.js";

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

/** The named account of a limiter or a policy on its store: opens counters and gets decisions. */
export class Ledger {
  readonly store: Store;
  readonly report: EventListener;
  closed = false;
  /** An escaped name never has a `$`, so no named ledger meets an unnamed one. */
  readonly #idPrefix: string;
  readonly #detach: () => Promise<void>;
  readonly #ownsStore: boolean;

  /** Attaches to the store, so make it after every other option has been read. */
  constructor({ name, store, onEvent }: LedgerOptions) {
    this.report = eventReporter(readFunction(onEvent, ["onEvent"]));
    this.store = readStore(store);
    this.#ownsStore = store === undefined;
    if (name === undefined && this.store.shared) {
      throw badValue(["name"], name, 'A shared store keeps limiters apart by name: give one, such as "api".');
    }
    this.#idPrefix =
      name === undefined ? `$${++unnamedLedgers}` : encodeURIComponent(readName(name, ["name"]));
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

  decide(steps: readonly Step[]): Verdict | Promise<Verdict> {
    if (this.closed) throw closedError("limiter");
    const verdicts = this.store.apply(steps);
    return Array.isArray(verdicts) ? combine(verdicts) : verdicts.then(combine);
  }

  async close(): Promise<void> {
    this.closed = true;
    await this.#detach();
    if (this.#ownsStore) await this.store.close();
  }
}
