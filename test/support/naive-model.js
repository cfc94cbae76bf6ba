// Each algorithm as its definition reads: every charge is kept, and arithmetic is in big integers.

const sum = (charges) => charges.reduce((total, { cost }) => total + cost, 0);
const ceilDivide = (a, b) => Number((a + b - 1n) / b);

function bucketLevel({ limit, perMs }, charges, now) {
  let level = 0n;
  let last = charges[0]?.at ?? now;
  for (const { at, cost } of [...charges, { at: now, cost: 0 }]) {
    level -= BigInt(at - last) * BigInt(limit);
    level = (level < 0n ? 0n : level) + BigInt(cost) * BigInt(perMs);
    last = at;
  }
  return ceilDivide(level, BigInt(perMs));
}

const inWindow = (charges, window, perMs) =>
  sum(charges.filter(({ at }) => Math.floor(at / perMs) === window));

export const SPENT = {
  "sliding-log": ({ perMs }, charges, now) => sum(charges.filter(({ at }) => at > now - perMs)),
  "sliding-window": ({ limit, perMs }, charges, now) => {
    const slice = (at) => (limit > 100 ? Math.floor(at / (Math.floor(perMs / 100) + 1)) : at);
    const latestBeside = (at) => charges.findLast((other) => slice(other.at) === slice(at)).at;
    return sum(charges.filter(({ at }) => latestBeside(at) > now - perMs));
  },
  "fixed-window": ({ perMs }, charges, now) => inWindow(charges, Math.floor(now / perMs), perMs),
  "sliding-counter": ({ perMs }, charges, now) => {
    const window = Math.floor(now / perMs);
    const overlap = BigInt((window + 1) * perMs - now);
    const previous = BigInt(inWindow(charges, window - 1, perMs));
    return inWindow(charges, window, perMs) + ceilDivide(previous * overlap, BigInt(perMs));
  },
  "token-bucket": bucketLevel,
  "leaky-bucket": bucketLevel,
};

export function capacityOf({ algorithm, limit, perMs, burst }) {
  if (limit === 0) return 0;
  if (algorithm !== "leaky-bucket") return burst ?? limit;
  return 1 + (burst ?? Number((BigInt(limit) * 5000n) / BigInt(perMs)));
}

/** The shortest wait after which `holds`, found by bisection. */
function waitUntil(holds) {
  let [low, high] = [0, 2 ** 43];
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    if (holds(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** One key under some limits. `check` returns the figures for each limit. */
export function naiveModel(limits) {
  const charges = [];
  const spent = (limit, now) => SPENT[limit.algorithm](limit, charges, now);
  const fits = (limit, now, cost) => spent(limit, now) + cost <= capacityOf(limit);
  const restoredIn = (limit, now) => waitUntil((ms) => spent(limit, now + ms) === 0);
  return {
    charges,
    check(now, cost) {
      const figures = limits.map((limit) => {
        const allowed = fits(limit, now, cost);
        const never = cost > capacityOf(limit);
        return {
          allowed,
          reason: allowed ? "ok" : never ? "too-costly" : "limit",
          retryAfterMs: never ? Infinity : waitUntil((ms) => fits(limit, now + ms, cost)),
          delayMs: allowed && cost > 0 && limit.algorithm === "leaky-bucket" ? restoredIn(limit, now) : 0,
        };
      });
      if (cost > 0 && figures.every(({ allowed }) => allowed)) charges.push({ at: now, cost });
      return limits.map((limit, index) => ({
        ...figures[index],
        remaining: capacityOf(limit) - spent(limit, now),
        resetMs: restoredIn(limit, now),
      }));
    },
  };
}
