/** Something that an operator should know. `message` says it in one line. */
export type HeadgateEvent =
  /** The memory store is at `maxKeys` and drops live keys. At most once a minute. */
  | { type: "store-full"; message: string; maxKeys: number }
  /** A `node:cluster` worker counts by itself because it was given no store. Once a process. */
  | { type: "per-process"; message: string }
  /** A policy saw requests that suggest a mistake in its proxy settings. Once each for a middleware. */
  | { type: "untrusted-proxy" | "untrusted-identity" | "no-address"; message: string };

export type EventListener = (event: HeadgateEvent) => void;

/** Wraps the user's listener so that it cannot fail a check. With none, events go to standard error. */
export function eventReporter(listener: EventListener | undefined): EventListener {
  if (!listener) return (event) => console.error(`headgate: ${event.message}`);
  return async (event) => {
    try {
      await listener(event);
    } catch (error) {
      console.error("headgate: onEvent failed:", error);
    }
  };
}
