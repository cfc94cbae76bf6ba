import { badValue, OptionError } from "../../options/option-error.js";
import { readRecord } from "../../options/read.js";
import { digest } from "../digest.js";
import type { Store } from "../store.js";
import { ownConnection } from "./own-client.js";
import { RedisStore } from "./redis-store.js";
import { type RedisClient, userConnection } from "./user-client.js";

export type { RedisClient };

export type RedisStoreOptions = {
  /** Goes before every key. Default: `"headgate"`. */
  prefix?: string;
} & (
  | {
      /** Such as `redis://127.0.0.1:6379` or, with TLS and a user, `rediss://user:password@host:6380/0`. */
      url: string;
    }
  | {
      /** A client of ioredis, iovalkey or node-redis. Connecting and closing it stay with you. */
      client: RedisClient;
    }
);

function readUrl(value: unknown): string {
  const mend = 'Write it as "redis://127.0.0.1:6379" or "rediss://user:password@host:6380".';
  if (typeof value !== "string") throw badValue(["url"], value, mend);
  const url = URL.canParse(value) ? new URL(value) : undefined;
  if (url && /^rediss?:$/.test(url.protocol) && url.hostname && /^\/?\d*$/.test(url.pathname))
    return url.href;
  throw new OptionError(["url"], `is not a Redis URL (not shown, as it may hold a password). ${mend}`);
}

function readPrefix(value: unknown): string {
  if (typeof value === "string" && /^[!-z|~]{1,64}$/.test(value)) return value;
  throw badValue(["prefix"], value, "Give 1 to 64 ASCII characters, with no spaces or braces.");
}

/**
 * A store that shares counts between processes through Redis or Valkey.
 *
 * @example
 * const store = redisStore({ url: "redis://127.0.0.1:6379" });
 * const limiter = createLimiter({ name: "api", store, limits: "100/minute" });
 */
export function redisStore(options: RedisStoreOptions): Store {
  const { url, client, prefix = "headgate" } = readRecord(options, [], ["url", "client", "prefix"]);
  if (client === undefined) {
    const address = readUrl(url);
    return new RedisStore(() => ownConnection(address), readPrefix(prefix), digest(`${prefix} ${address}`));
  }
  if (url !== undefined) throw new OptionError(["url"], "is given beside a client. Give one of the two.");
  const connection = userConnection(client);
  return new RedisStore(() => connection, readPrefix(prefix));
}
