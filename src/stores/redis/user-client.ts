import { badValue } from "../../options/option-error.js";
import type { Connection } from "./connection.js";

type ScriptCall = (script: string, keyCount: number, keys: string[], input: string) => Promise<Buffer>;

interface IoredisClient {
  evalshaBuffer: ScriptCall;
  evalBuffer: ScriptCall;
}

interface NodeRedisClient {
  sendCommand(args: string[], options: object): Promise<Buffer>;
}

/** A client of ioredis, iovalkey or node-redis. */
export type RedisClient = { sendCommand(...args: never[]): unknown };

/** Asks node-redis for bytes: 36 is the protocol's `$`, and `returnBuffers` is version 4's way. */
const AS_BYTES = { typeMapping: { 36: Buffer }, returnBuffers: true };

export function runOnIoredis(client: unknown): Connection["run"] {
  const ioredis = client as IoredisClient;
  return (command, script, keys, input) =>
    command === "evalsha"
      ? ioredis.evalshaBuffer(script, keys.length, keys, input)
      : ioredis.evalBuffer(script, keys.length, keys, input);
}

function runOnNodeRedis(client: NodeRedisClient): Connection["run"] {
  return (command, script, keys, input) =>
    client.sendCommand([command, script, String(keys.length), ...keys, input], AS_BYTES);
}

/** The one place that tells the client libraries apart. The client's life is its owner's business. */
export function userConnection(client: unknown): Connection {
  const has = (method: string): boolean =>
    typeof (client as Record<string, unknown>)?.[method] === "function";
  if (!has("evalshaBuffer") && !has("evalSha")) {
    throw badValue(
      ["client"],
      client,
      "Give a client of ioredis, iovalkey or node-redis, or a url in its place.",
    );
  }
  const run = has("evalshaBuffer") ? runOnIoredis(client) : runOnNodeRedis(client as NodeRedisClient);
  return { run, setBusy() {}, close() {} };
}
