import type { Operation } from "../algorithms/operation.js";
import type { LimitDecision } from "../decision.js";
import type { Attachments } from "../stores/attachments.js";
import type { Driver } from "../stores/driver.js";
import { Connection } from "./connection.js";
import type { Fleet } from "./fleet.js";
import type { Journal, JournalCounter } from "./journal.js";
import { WriteBack } from "./write-back.js";

/** What lives for as long as limiters use the store. */
export interface Session<C extends JournalCounter> {
  readonly connection: Connection;
  readonly writeBack: WriteBack<C>;
}

interface Ending<C extends JournalCounter> {
  readonly session: Session<C>;
  /** Resolves when the session has ended, or a new limiter has taken it up. */
  readonly done: Promise<void>;
  takeUp(): void;
}

/** What sessions need of their store. */
interface SessionHost<C extends JournalCounter> {
  readonly driver: Driver;
  readonly users: Attachments;
  readonly journal: Journal<C>;
  readonly fleets: ReadonlyMap<string, Fleet>;
  /** Lists that take several calls and are under way. Each needs the connection until its last call. */
  readonly multiCall: ReadonlySet<Promise<unknown>>;
  /** Gets the store's answer to what is written back. */
  observe(connection: Connection, operations: Operation<C>[], decisions: LimitDecision[]): void;
  /** Called when a session has ended for good, before its connection closes. */
  forget(): void;
}

/** After its own write-back an instance keeps to its share for this long, since others may not have written back yet. */
const RECOVERY_MS = { alone: 250, inFleet: 1500 };

const FLUSH_INTERVAL_MS = 1000;

/** Connects for a store's first limiter. After its last, it sends what is owed and disconnects. */
export class Sessions<C extends JournalCounter> {
  /** `undefined` while no limiter uses the store. */
  current: Session<C> | undefined;
  /** A session that has lost its last limiter and is writing back. A new limiter takes it up again. */
  #ending: Ending<C> | undefined;
  #flushedAt = -Infinity;

  constructor(private readonly host: SessionHost<C>) {}

  /** The current session, or else one that is still ending. */
  get connected(): Session<C> | undefined {
    return this.current ?? this.#ending?.session;
  }

  get owesWriteBack(): boolean {
    return !this.host.journal.empty || this.#fleets.some(({ blocks }) => blocks.hasChanges);
  }

  get #fleets(): Fleet[] {
    return [...this.host.fleets.values()];
  }

  open(): void {
    this.current = this.connected ?? this.#connect();
    this.#ending?.takeUp();
    this.#ending = undefined;
  }

  /** In an outage it tries once a second, so that it does not hold up every response. */
  async flush(): Promise<void> {
    const session = this.current;
    if (!session) return;
    if (!session.connection.breaker.calm) {
      if (performance.now() - this.#flushedAt < FLUSH_INTERVAL_MS) return;
      this.#flushedAt = performance.now();
    }
    await this.#sendOwed(session, () => session.connection.presentCalls());
  }

  end(): Promise<void> {
    const session = this.current;
    this.current = undefined;
    if (session) {
      let takeUp = (): void => {};
      const done = new Promise<void>((resolve, reject) => {
        takeUp = resolve;
        this.#finish(session, () => this.#ending?.done === done).then(resolve, reject);
      });
      this.#ending = { session, done, takeUp };
    }
    return this.#ending?.done ?? Promise.resolve();
  }

  #connect(): Session<C> {
    const { driver, users, journal, observe } = this.host;
    const connection: Connection = new Connection(driver, users, async () => {
      const fleets = this.#fleets;
      for (const fleet of fleets) fleet.catchUp();
      await writeBack.drain();
      const inMs = fleets.some(({ size }) => size > 1) ? RECOVERY_MS.inFleet : RECOVERY_MS.alone;
      await new Promise((resolve) => setTimeout(resolve, inMs).unref?.());
    });
    const writeBack = new WriteBack(journal, connection, (operations, decisions) =>
      observe(connection, operations, decisions),
    );
    return { connection, writeBack };
  }

  /** Waits for the work under way, and tries once more to write back what is owed. */
  async #sendOwed({ connection, writeBack }: Session<C>, awaitCalls: () => Promise<void>): Promise<void> {
    await Promise.allSettled(this.host.multiCall);
    await awaitCalls();
    if (!this.owesWriteBack) return;
    await connection.checkNow();
    await awaitCalls();
    await writeBack.drain();
    await Promise.all(this.#fleets.map((fleet) => fleet.publish()));
  }

  async #finish(session: Session<C>, stillEnding: () => boolean): Promise<void> {
    await this.#sendOwed(session, () => session.connection.idle());
    if (!stillEnding()) return;
    this.#ending = undefined;
    for (const fleet of this.#fleets) fleet.leave();
    this.host.forget();
    await session.connection.close();
  }
}
