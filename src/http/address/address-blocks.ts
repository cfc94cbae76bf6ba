import { Kind } from "../../algorithms/operation.js";
import { type Charge, chargeOf } from "../../engine/charge.js";
import type { Engine } from "../../engine/engine.js";
import type { Addresses, AddressStatus } from "../../engine/observer.js";
import { plainRule, type RuleLimit } from "../../engine/rule.js";
import { readLimits } from "../../options/limit.js";
import { badValue } from "../../options/option-error.js";
import type { ListedBlock } from "../../stores/fleet-access.js";
import { type Address, formatAddress, networkOf, parseAddress } from "./address.js";
import type { AddressSettings } from "./client-finder.js";
import { parseRange, Ranges } from "./ranges.js";

/** What clients are told that they have run into. */
const BLOCKED_RULE = "blocked";
const LIMITS = readLimits({ name: "address", limit: 0, per: "1s" }, []);
/** The block list holds no more, and would drop the block that ends first. */
const MAX_BLOCKS = 2000;
/** An address in a stored key of several parts, which is all that the admin API may have. */
const ADDRESS_PART = /\["([\da-f.:/]+)"\]/;

const byEngine = new WeakMap<Engine, AddressBlocks>();

/** The blocks of the policy that runs on this engine. */
export const addressBlocksOf = (engine: Engine): AddressBlocks => byEngine.get(engine) as AddressBlocks;

/** Also takes an address as a log has it: in brackets, or with a port. */
function parseTyped(text: string): ReturnType<typeof parseRange> {
  const address = parseAddress(text);
  return address === undefined ? parseRange(text) : { address, hostBits: 0 };
}

/** The addresses and ranges that an operator has blocked under a whole policy. They are kept on the fleet's block list. */
export class AddressBlocks implements Addresses {
  /** Stands in for the limit in a blocked request's denial. */
  readonly limit: RuleLimit;
  #ranges = new Ranges<ListedBlock>();
  #version = 0;
  #lastEndsAt = 0;

  constructor(
    private readonly engine: Engine,
    private readonly settings: () => AddressSettings,
  ) {
    const rule = plainRule(BLOCKED_RULE, LIMITS, { onStoreError: "degrade", instances: undefined });
    [this.limit] = engine.openRule(rule, ["range"]).limitsFor("range");
    // This covers the check API and `rule(name)`, which have no request.
    const forKey = ({ of, key }: Charge): number => {
      if (of.keyKind === "ip" || of === this.limit) return this.remainingMs(key);
      return of.keyKind.includes(" ") ? this.remainingMs(ADDRESS_PART.exec(key)?.[1] ?? "") : 0;
    };
    const forCharge = (charge: Charge): number =>
      (charge.addresses ?? []).reduce(
        (ms, address) => Math.max(ms, this.remainingMs(address)),
        forKey(charge),
      );
    engine.policyBlocks = () => (this.#any() ? forCharge : undefined);
    byEngine.set(engine, this);
  }

  /** For how much longer the client with this key is blocked, or 0. */
  remainingMs(key: string): number {
    const address = this.#any() ? parseRange(key)?.address : undefined;
    const remainingMs = address === undefined ? 0 : (this.#longest(address)?.remainingMs ?? 0);
    // A refused request does not reach the store, yet the block's lifting must be heard of.
    if (remainingMs > 0) this.engine.fleet.stayInTouch();
    return remainingMs;
  }

  statusOf(text: unknown): AddressStatus | undefined {
    const range = typeof text === "string" ? parseTyped(text.trim()) : undefined;
    if (!range) return undefined;
    const { allow, deny, ipv6Prefix } = this.settings();
    const { address } = range;
    const isIPv4 = typeof address === "number";
    const [clientBits, allBits] = isIPv4 ? [0, 32] : [128 - ipv6Prefix, 128];
    const prefix = allBits - Math.max(clientBits, range.hostBits);
    const isRange = range.hostBits > clientBits;
    const first = isIPv4 && formatAddress(prefix === 0 ? 0 : address & (-1 << range.hostBits));
    const key = isIPv4 ? `${first}${isRange ? `/${prefix}` : ""}` : networkOf(address, prefix);
    const listed = deny.has(address) ? "deny" : allow.has(address) ? "allow" : undefined;
    return {
      key,
      isRange,
      listed: isRange ? undefined : listed,
      block: this.#any() ? this.#longest(address, allBits - prefix) : undefined,
    };
  }

  async block(key: string, ms: number): Promise<void> {
    const { fleet } = this.engine;
    fleet.stayInTouch();
    const listed = fleet.blocks.list(this.limit.counter.id);
    if (ms > 0 && listed.length >= MAX_BLOCKS && !listed.some((block) => block.key === key))
      throw badValue(
        ["key"],
        key,
        `${MAX_BLOCKS} addresses and ranges are blocked, which is the most. Lift some, or put them in the policy's deny.ips.`,
      );
    fleet.blocks.noteEdit({ ...chargeOf(Kind.Block, this.limit, key, ms), cause: "address" });
    await fleet.publish();
  }

  /** Among the blocks that cover at least so many host bits around the address. */
  #longest(address: Address, hostBits = 0): AddressStatus["block"] {
    const covering = this.#ranges
      .valuesFor(address)
      .filter(({ key }) => hostBits === 0 || (parseRange(key)?.hostBits ?? 0) >= hostBits);
    const [longest] = covering.sort((a, b) => b.until - a.until);
    const remainingMs = longest ? Math.ceil(longest.until - performance.now()) : 0;
    return remainingMs > 0 ? { key: longest.key, remainingMs } : undefined;
  }

  #any(): boolean {
    const { blocks } = this.engine.fleet;
    if (blocks.addressVersion !== this.#version) {
      this.#version = blocks.addressVersion;
      const listed = blocks.list(this.limit.counter.id);
      this.#ranges = new Ranges();
      for (const block of listed) this.#ranges.add(block.key, block);
      this.#lastEndsAt = Math.max(0, ...listed.map(({ until }) => until));
    }
    return this.#lastEndsAt > 0 && this.#lastEndsAt > performance.now();
  }
}
