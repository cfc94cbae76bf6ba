import { isCharge, Kind, type Operation } from "../algorithms/operation.js";
import type { LimitDecision } from "../decision.js";
import { ownCopy } from "../own-copy.js";
import { every, type Timer } from "../timers.js";

/** What the store last said of a key, and how much of its spending went through this instance. */
export class Sighting {
  /** By `performance.now()`, as are its other times. */
  seenAt = 0;
  /** When all that it had spent is back, and any block over. */
  resetAt = 0;
  blockedUntil = 0;
  used = 0;
  /** An estimate, from 0 to `used`. */
  own = 0;
  capacity = 0;
  /** This instance's part of the key's limit. It is fixed while the key is being decided locally. */
  part = 0;
}

const MAX_KEYS = 100_000;
const KEPT_WHEN_FULL = 75_000;
const SWEEP_INTERVAL_MS = 60_000;

function ownUnits({ kind, amount }: Operation, charged: boolean): number {
  if (kind === Kind.Refund) return -amount;
  return kind === Kind.Spend || (charged && isCharge(kind)) ? amount : 0;
}

/** The keys that the store has lately answered for. */
export class Sightings {
  readonly #byId = new Map<string, Map<string, Sighting>>();
  #size = 0;
  #timer: Timer | undefined;

  constructor(private readonly isStoreInTrouble: () => boolean) {}

  open(id: string): Map<string, Sighting> {
    const seen = this.#byId.get(id) ?? new Map();
    this.#byId.set(id, seen);
    return seen;
  }

  /** `charged` says that the operation's list was allowed. */
  note(
    seen: Map<string, Sighting>,
    operation: Operation,
    decision: LimitDecision,
    charged: boolean,
    now: number,
  ): Sighting {
    const { capacity } = operation.rate;
    const sighting = seen.get(operation.key) ?? this.#add(seen, operation.key, now);
    const blocked = decision.reason === "blocked";
    sighting.blockedUntil = blocked ? now + Math.min(decision.retryAfterMs, decision.resetMs) : 0;
    // A blocked key's reset time does not say when its spending is back.
    if (!blocked) {
      const used = Math.min(capacity, decision.used);
      const units = ownUnits(operation, charged);
      const lifeMs = sighting.resetAt - now;
      const counting = lifeMs > 0 ? sighting.used : 0;
      // While every unit is explained by this instance's own charges, all of them are its own. Otherwise its
      // own are taken to drain evenly, which is right for steady traffic and too low for any other.
      if (used <= counting + units && sighting.own >= counting) sighting.own = used;
      else {
        const kept = lifeMs > 0 ? lifeMs / (sighting.resetAt - sighting.seenAt) : 0;
        sighting.own = Math.max(0, Math.min(used, sighting.own * kept + units));
      }
      sighting.used = used;
      sighting.capacity = capacity;
    }
    sighting.seenAt = now;
    sighting.resetAt = now + decision.resetMs;
    return sighting;
  }

  clear(): void {
    for (const seen of this.#byId.values()) seen.clear();
    this.#size = 0;
    this.#timer?.cancel();
    this.#timer = undefined;
  }

  #add(seen: Map<string, Sighting>, key: string, now: number): Sighting {
    if (this.#size >= MAX_KEYS) {
      // Keys that have spent little go first, so that a flood of new keys does not flush those near their limit.
      const isSlight = ({ used, capacity, blockedUntil, resetAt }: Sighting): boolean =>
        resetAt <= now || (2 * used < capacity && blockedUntil <= now);
      this.#drop(isSlight, KEPT_WHEN_FULL);
      this.#drop(() => true, KEPT_WHEN_FULL);
    }
    this.#timer ??= every(SWEEP_INTERVAL_MS, () => this.#sweep());
    const sighting = new Sighting();
    seen.set(ownCopy(key), sighting);
    this.#size++;
    return sighting;
  }

  /** While an outage goes on, a key whose part is fixed stays for an hour longer. */
  #sweep(): void {
    const now = performance.now();
    const longerMs = this.isStoreInTrouble() ? 60 * SWEEP_INTERVAL_MS : 0;
    this.#drop(({ resetAt, part }) => resetAt + (part > 0 ? longerMs : 0) <= now, 0);
    if (this.#size === 0) this.clear();
  }

  /** The oldest first, until no more than `kept` are left. */
  #drop(wanted: (sighting: Sighting) => boolean, kept: number): void {
    for (const seen of this.#byId.values()) {
      for (const [key, sighting] of seen) {
        if (this.#size <= kept) return;
        if (wanted(sighting) && seen.delete(key)) this.#size--;
      }
    }
  }
}
