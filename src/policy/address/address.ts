import ipaddr from "ipaddr.js";

export type Address = ipaddr.IPv4 | ipaddr.IPv6;

/** An IPv6 address with a zone, brackets and a port fits. */
const MAX_LENGTH = 80;

/** Parses a bare address. IPv4 carried in IPv6, mapped or by NAT64, is IPv4. Octal and short forms are refused. */
export function parseBareAddress(text: string): Address | undefined {
  if (!text.includes(":"))
    return ipaddr.IPv4.isValidFourPartDecimal(text) ? ipaddr.IPv4.parse(text) : undefined;
  const withoutZone = text.replace(/%[\w.-]+$/, "");
  if (!ipaddr.IPv6.isValid(withoutZone)) return undefined;
  const address = ipaddr.IPv6.parse(withoutZone);
  const [first, second, ...rest] = address.parts;
  const nat64 = first === 0x64 && second === 0xff9b && rest.slice(0, 4).every((part) => part === 0);
  return nat64 || address.isIPv4MappedAddress() ? new ipaddr.IPv4(address.toByteArray().slice(12)) : address;
}

/** Parses an address as sockets and proxies write it: perhaps in brackets, perhaps with a port. */
export function parseAddress(text: string): Address | undefined {
  if (text.length > MAX_LENGTH) return undefined;
  const bracketed = /^\[(.+)\](?::[\w.-]+)?$/.exec(text);
  if (bracketed) return parseBareAddress(bracketed[1]);
  return parseBareAddress(text) ?? parseBareAddress(text.replace(/:(\d+|_[\w.-]+)$/, ""));
}

/** The text that a client is counted under: its IPv4 address, or its IPv6 network. */
export function addressKey(address: Address, ipv6Prefix: number): string {
  if (address instanceof ipaddr.IPv4) return address.toString();
  const kept = (index: number): number => Math.min(16, Math.max(0, ipv6Prefix - 16 * index));
  const parts = address.parts.map((part, index) => part & (0xffff0000 >>> kept(index)));
  return `${new ipaddr.IPv6(parts).toString()}/${ipv6Prefix}`;
}

export function isLoopback(address: Address | undefined): boolean {
  if (address instanceof ipaddr.IPv4) return address.octets[0] === 127;
  return address?.parts.every((part, index) => part === (index === 7 ? 1 : 0)) === true;
}

/** For a host as a user or a URL names it. */
export function isLoopbackHost(host: string): boolean {
  return host.toLowerCase() === "localhost" || isLoopback(parseAddress(host));
}
