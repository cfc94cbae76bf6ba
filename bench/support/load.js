export const RUN_MS = Number(process.env.RUN_MS);

/** Client addresses in a scattered order, each a flat string as if it had come off a socket. */
export function addresses(count) {
  return Array.from({ length: count }, (_, index) => {
    const scattered = Math.imul(index, 2654435761) >>> 0;
    return Buffer.from([24, 16, 8, 0].map((shift) => (scattered >>> shift) & 255).join(".")).toString();
  });
}

/** Calls a second of an asynchronous `check`, with a steady number in flight. */
export async function throughput(check, keys, inFlight, runMs = RUN_MS) {
  let calls = 0;
  let running = true;
  const start = performance.now();
  async function caller() {
    while (running) {
      await check(keys[calls++ % keys.length]);
      if (calls % 16 === 0 && performance.now() - start > runMs) running = false;
    }
  }
  await Promise.all(Array.from({ length: inFlight }, caller));
  return (calls * 1000) / (performance.now() - start);
}
