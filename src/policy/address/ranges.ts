import { badValue, type Place } from "../../options/option-error.js";
import { readEach } from "../../options/read.js";
import { type Address, parseBareAddress } from "./address.js";

/** The names that Express and Fastify take. */
const NAMED_RANGES = new Map([
  ["loopback", ["127.0.0.0/8", "::1"]],
  ["linklocal", ["169.254.0.0/16", "fe80::/10"]],
  ["uniquelocal", ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"]],
]);

function bitsOf(address: Address): bigint {
  return address.toByteArray().reduce((bits, byte) => (bits << 8n) | BigInt(byte), 0n);
}

/** A set of address ranges. A look-up costs one probe for each distinct range size, not for each range. */
export class Ranges {
  /** By family, then by the number of host bits. */
  readonly #networks = { ipv4: new Map<bigint, Set<bigint>>(), ipv6: new Map<bigint, Set<bigint>>() };

  get empty(): boolean {
    return this.#networks.ipv4.size + this.#networks.ipv6.size === 0;
  }

  /** Adds an address or a CIDR range. Says whether the text was one. */
  add(text: string): boolean {
    const [, host = "", prefix] = /^([^/]+)(?:\/(\d{1,3}))?$/.exec(text) ?? [];
    const address = parseBareAddress(host);
    const hostBits = prefix === undefined ? 0 : (host.includes(":") ? 128 : 32) - Number(prefix);
    if (!address || hostBits < 0 || hostBits > address.toByteArray().length * 8) return false;
    const bySize = this.#networks[address.kind()];
    const shift = BigInt(hostBits);
    bySize.set(shift, (bySize.get(shift) ?? new Set<bigint>()).add(bitsOf(address) >> shift));
    return true;
  }

  has(address: Address): boolean {
    const bySize = this.#networks[address.kind()];
    if (bySize.size === 0) return false;
    const bits = bitsOf(address);
    for (const [shift, networks] of bySize) if (networks.has(bits >> shift)) return true;
    return false;
  }
}

/** Reads one range or a list. A text may hold several with commas between, as an environment variable does. */
export function readRanges(value: unknown, place: Place): Ranges {
  const ranges = new Ranges();
  readEach(value ?? [], place, (item, itemPlace) => {
    const texts = typeof item === "string" ? item.split(",").map((text) => text.trim().toLowerCase()) : [""];
    if (texts.flatMap((text) => NAMED_RANGES.get(text) ?? text).every((text) => ranges.add(text))) return;
    const names = [...NAMED_RANGES.keys()].join(", ");
    throw badValue(itemPlace, item, `Give an address, a range such as "10.0.0.0/8", or one of: ${names}.`);
  });
  return ranges;
}
