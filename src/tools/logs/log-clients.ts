import { type Client, type ClientFinder, UNKNOWN } from "../../policy/address/client-finder.js";
import type { Framework } from "../../policy/framework.js";
import { copyOf, type LogLine } from "./log-line.js";

/** A line of a log, as the request that it was. */
export const logged: Framework<LogLine> = {
  method: (line) => line.method,
  target: (line) => line.target,
  header: (line, name) => line.field(`header:${name}`),
  // Parsing the rest of each line to look for these would double the cost of reading it.
  hasAnyHeader: () => false,
  peer: (line) => line.client,
};

export interface LogClient extends Client {
  /** Clients that are counted together share it. */
  readonly id: number;
}

const MAX_CLIENTS = 8_000_000;

/** Numbers the clients of a log, as the policy tells them apart. A host name is a client too. */
export class LogClients {
  /** One for each key, by its id. */
  readonly all: LogClient[] = [];
  readonly #byText = new Map<string, LogClient>();
  readonly #byKey = new Map<string, LogClient>();

  /** Unless `forwarded`, a line's own address is its client's. */
  constructor(
    private readonly finder: ClientFinder<LogLine>,
    private readonly forwarded: boolean,
  ) {}

  of(line: LogLine): LogClient {
    const text = (this.forwarded && this.finder.find(line)?.address) || line.client;
    return this.#byText.get(text) ?? this.#add(copyOf(text));
  }

  #add(text: string): LogClient {
    if (this.all.length === MAX_CLIENTS)
      throw new Error("the logs have over 8,000,000 clients. Give a shorter time of them.");
    const found = this.finder.describe(text);
    const key = found === UNKNOWN ? text.toLowerCase().replace(/:\d+$/, "") : found.key;
    const known = this.#byKey.get(key);
    const { address, allowed, denied, proxy, loopback } = found;
    const client = { address, key, allowed, denied, proxy, loopback, id: known?.id ?? this.all.length };
    if (!known) {
      this.all.push(client);
      this.#byKey.set(key, client);
    }
    // Ports and IPv6's many addresses would make this grow with the lines.
    if (text === key || this.#byText.size < 2 * this.all.length + 10_000) this.#byText.set(text, client);
    return client;
  }
}
