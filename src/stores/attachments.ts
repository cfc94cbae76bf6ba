import type { HeadgateEvent } from "../events.js";
import type { StoreUser } from "./store.js";

/** The limiters that use a store. */
export class Attachments {
  readonly #users = new Set<StoreUser>();
  #timeoutMs = Infinity;

  constructor(private readonly onLastGone: () => void | Promise<void>) {}

  /** They share the store's breakers, so the shortest timeout holds for all. The last one's outlasts it. */
  get timeoutMs(): number {
    return this.#timeoutMs;
  }

  add(user: StoreUser): () => Promise<void> {
    this.#users.add(user);
    this.#refresh();
    return async () => {
      if (!this.#users.delete(user)) return;
      if (this.#users.size === 0) await this.onLastGone();
      else this.#refresh();
    };
  }

  /** Limiters that share a listener, as all do that have none, hear of it once. */
  report(event: HeadgateEvent): void {
    for (const listener of new Set([...this.#users].flatMap((user) => user.listeners))) listener(event);
  }

  #refresh(): void {
    this.#timeoutMs = [...this.#users].reduce((least, user) => Math.min(least, user.timeoutMs), Infinity);
  }
}
