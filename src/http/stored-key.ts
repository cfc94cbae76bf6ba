import { parseRange, Ranges } from "../addresses/ranges.js";
import { digest } from "../digest.js";
import type { NamedKey } from "../engine/named-key.js";
import type { RuleOptions } from "../engine/rule.js";
import { readKey } from "../options/arguments.js";
import { badValue, OptionError, type OptionPath } from "../options/option-error.js";
import { isRecord, readRecord } from "../options/read.js";
import { type Client, type ClientFinder, UNKNOWN } from "./address/client-finder.js";
import { type KeySource, kindOf } from "./key-source.js";
import { spell } from "./keys/spelling.js";
import type { PolicySpec } from "./read-policy.js";
import type { RuleSpec } from "./read-rule.js";

/** What a key's stored form depends on. */
export interface KeyContext {
  readonly spec: PolicySpec;
  readonly clients: Pick<ClientFinder<never>, "describe">;
}

/** A public IPv6 address, with enough groups that no key such as `2001::42` is taken for one. */
const PUBLIC_IPV6 = /^[23][\da-f]{3}:[\da-f]{1,4}:.*:/i;

/** A function or a header may give an address, as `req.user?.id ?? req.ip` does. An IPv6 client has many. */
function asClientKey({ clients }: KeyContext, text: string, client: Client | undefined): string {
  const found = clients.describe(text, false);
  const isAddress =
    found !== UNKNOWN &&
    found.key.includes("/") &&
    (found.address === client?.address || PUBLIC_IPV6.test(text));
  return isAddress ? found.key : text;
}

/** One part of a key as a store gets it. Values that a client sends may be secrets, which must not reach it. */
export function storedPart(source: KeySource, policy: KeyContext, given: string, client?: Client): string {
  const kind = source.kind === "user" ? policy.spec.identity.user?.kind : source.kind;
  const value =
    (kind === "function" || kind === "header") && given.includes(":")
      ? asClientKey(policy, given, client)
      : given;
  if (kind === "global") return "all";
  if (kind === "header" || (kind !== "function" && !SHOWN.has(kind))) return digest(value);
  // Encoding also copies it: a piece of the URL would keep the whole URL in memory.
  return readKey(kind === "param" ? encodeURIComponent(value.toWellFormed()) : value, ["by"]);
}

/** An address is wrapped in an array, so that a client cannot send a value that collides with one. */
export function joinParts(parts: (string | [address: string])[]): string {
  return readKey(JSON.stringify(parts), ["by"]);
}

/**
 * The stored key of a request whose parts have these values: one value, or one for each part by its kind.
 * An `ip` part also accepts text that is not an address.
 */
export function storedKey(policy: KeyContext, by: readonly KeySource[], key: unknown): string {
  const partOf = (source: KeySource, value: unknown, optionPath: OptionPath): string => {
    const plain = source.kind === "global" ? source.kind : readKey(value, optionPath);
    const text = spell(source, typeof value === "string" ? value : plain);
    if (source.kind !== "ip") return storedPart(source, policy, text);
    const client = policy.clients.describe(plain);
    return client === UNKNOWN ? plain : client.key;
  };
  if (by.length === 1) return partOf(by[0], key, ["key"]);
  const kinds = by.map(kindOf);
  if (!isRecord(key)) throw badValue(["key"], key, `Give an object with each of: ${kinds.join(", ")}.`);
  const values = readRecord(key, ["key"], kinds);
  const parts = by.map((source, index) => partOf(source, values[kinds[index]], ["key", kinds[index]]));
  return joinParts(parts.map((part, index) => (by[index].kind === "ip" ? [part] : part)));
}

/** A key from these sources is shown as given. Any other may be a secret, or is best known by its stored form. */
const SHOWN = new Set<KeySource["kind"] | undefined>(["user", "param", "jwt", "account", undefined]);

/** `values` has the text of each part of the key. */
export function namedKeyOf(by: readonly KeySource[], values: string[], stored: string): NamedKey {
  if (by.length > 1) {
    return {
      given: Object.fromEntries(by.map((source, index) => [kindOf(source), values[index]])),
      stored,
      shown: stored,
      address: values[by.findIndex(({ kind }) => kind === "ip")],
    };
  }
  return { given: values[0], stored, shown: SHOWN.has(by[0].kind) ? values[0] : stored };
}

/** `storedKey`, with the key's other forms as a request would have them. */
export function nameKey(policy: KeyContext, by: readonly KeySource[], key: unknown): NamedKey {
  const stored = storedKey(policy, by, key);
  const values = by.map((source) => {
    const value = by.length > 1 ? (key as Record<string, unknown>)[kindOf(source)] : key;
    if (source.kind === "ip") return storedKey(policy, [source], value);
    return source.kind === "global"
      ? source.kind
      : typeof value === "string"
        ? spell(source, value)
        : readKey(value, ["key"]);
  });
  return namedKeyOf(by, values, stored);
}

/** A rule's fixed overrides by their stored keys, and how to find the range among them that holds a key. */
export function storedOverrides(
  policy: KeyContext,
  spec: RuleSpec,
): Pick<RuleOptions, "fixedOverrides" | "rangeOf"> {
  const ranges = new Ranges<{ key: string; hostBits: number }>();
  const storedKeyOf = (key: string): string => {
    const path = [...spec.optionPath, "overrides", key];
    readKey(key, path);
    if (spec.by[0].kind !== "ip" || policy.clients.describe(key) !== UNKNOWN)
      return storedKey(policy, spec.by, key);
    const range = parseRange(key);
    if (!range)
      throw new OptionError(
        path,
        "is not for an address or a range, and the rule counts by ip. Name one, or change by.",
      );
    const clientBits = typeof range.address === "number" ? 0 : 128 - policy.spec.addresses.ipv6Prefix;
    if (range.hostBits <= clientBits) return storedKey(policy, spec.by, key.split("/")[0]);
    ranges.add(key, { key, hostBits: range.hostBits });
    return key;
  };
  const fixedOverrides = new Map([...spec.fixedOverrides].map(([key, limits]) => [storedKeyOf(key), limits]));
  const narrowestAround = (stored: string): string | undefined => {
    const address = parseRange(stored)?.address;
    return address === undefined
      ? undefined
      : ranges.valuesFor(address).sort((a, b) => a.hostBits - b.hostBits)[0]?.key;
  };
  return { fixedOverrides, rangeOf: ranges.empty ? undefined : narrowestAround };
}
