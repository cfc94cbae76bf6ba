import type { EventListener, HeadgateEvent } from "../events.js";

/** The limiters that use a store. */
export class Attachments {
  readonly #listeners = new Set<EventListener>();

  constructor(private readonly onLastGone: () => void | Promise<void>) {}

  add(listener: EventListener): () => Promise<void> {
    this.#listeners.add(listener);
    return async () => {
      if (this.#listeners.delete(listener) && this.#listeners.size === 0) await this.onLastGone();
    };
  }

  report(event: HeadgateEvent): void {
    for (const listener of this.#listeners) listener(event);
  }
}
