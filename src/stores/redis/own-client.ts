import { Redis } from "ioredis";
import type { Connection } from "./connection.js";
import { runOnIoredis } from "./user-client.js";

/** A connection that Headgate opens. It never resends, and reconnects only when there is work. */
export function ownConnection(url: string): Connection {
  const client = new Redis(url, { retryStrategy: null, maxRetriesPerRequest: 0, disconnectTimeout: 0 });
  const run = runOnIoredis(client);
  let busy = false;
  const holdProcess = (): void => void (busy ? client.stream?.ref() : client.stream?.unref());
  client.on("connect", holdProcess);
  // The calls that an error fails report it.
  client.on("error", () => {});
  return {
    run(command, script, keys, input) {
      if (client.status === "end") client.connect().catch(() => {});
      return run(command, script, keys, input);
    },
    setBusy(value) {
      busy = value;
      holdProcess();
    },
    close: () => client.disconnect(),
  };
}
