export const RUN_MS = Number(process.env.RUN_MS);

const KINDS = {
  IPv4: (bits) => [24, 16, 8, 0].map((shift) => (bits >>> shift) & 255).join("."),
  IPv6: (bits) => `2001:db8:${(bits >>> 16).toString(16)}:${(bits & 0xffff).toString(16)}:7a1f:3c0:91d:e2b4`,
  long: (bits) => `${bits}`.padStart(300, "tenant/project/"),
};

/** Keys in a scattered order, each a flat string as if it had come off a socket. */
export function addresses(count, kind = "IPv4") {
  return Array.from({ length: count }, (_, index) =>
    Buffer.from(KINDS[kind](Math.imul(index, 2654435761) >>> 0)).toString(),
  );
}

/** Returns a function that gives the keys in turn, round and round. */
export function keysOf({ keyCount, keyKind }) {
  const keys = addresses(keyCount, keyKind);
  let at = 0;
  return () => keys[at++ % keyCount];
}

/** Calls an asynchronous function on each next key, with a steady number in flight. */
export async function throughput(call, nextKey, inFlight, runMs = RUN_MS) {
  let calls = 0;
  let running = true;
  const start = performance.now();
  async function caller() {
    while (running) {
      await call(nextKey());
      if (++calls % 16 === 0 && performance.now() - start > runMs) running = false;
    }
  }
  await Promise.all(Array.from({ length: inFlight }, caller));
  return { calls, perSecond: (calls * 1000) / (performance.now() - start) };
}
