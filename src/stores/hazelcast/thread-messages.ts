export interface ThreadSettings {
  /** Where the official client is installed. */
  clientPath: string;
  members: string[];
  clusterName: string;
  mapName: string;
}

/** Bytes travel as Latin-1 text: a Buffer would take its whole pool along, and arrive as a Uint8Array. */
export type Call =
  | [id: number, method: "time"]
  | [id: number, method: "read", key: string]
  | [id: number, method: "swap", key: string, version: string | undefined, value: string, ttlMs: number];

export type Result = [id: number, error: string | undefined, result?: unknown];

/** Returns a function that collects messages, and posts those of one turn of the event loop together. */
export function batched<T>(port: { postMessage(messages: T[]): void }): (message: T) => void {
  const unsent: T[] = [];
  return (message) => {
    if (unsent.push(message) === 1) setImmediate(() => port.postMessage(unsent.splice(0)));
  };
}
