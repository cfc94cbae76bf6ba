import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex, utf8ToBytes } from "@noble/hashes/utils.js";

/** A short stand-in for a key: 128 bits of its SHA-256. JSON keeps lone surrogates apart, as UTF-8 would not. */
export function digest(key: string): string {
  return `#${bytesToHex(sha256(utf8ToBytes(JSON.stringify(key))).subarray(0, 16))}`;
}
