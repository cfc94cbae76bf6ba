// A charge was made at some time between `from` and `to`, so these count only what must have been so.

/** The most units of the charges that lie wholly within any one span that is shorter than `spanMs`. */
export function fullestSpan(charges, spanMs) {
  // A charge is inside every span that starts after `to - spanMs`, up to `from`.
  const quick = charges.filter(({ from, to }) => to - from < spanMs - 1);
  return mostAtOnce(quick.map(({ from, to, units }) => ({ from: to - spanMs + 1, to: from, units })));
}

/** The most units of the spans that overlap. */
export function mostAtOnce(spans) {
  const edges = spans.flatMap(({ from, to, units }) => [
    [from, units],
    [to, -units],
  ]);
  let held = 0;
  let most = 0;
  for (const [, change] of edges.sort((a, b) => a[0] - b[0] || a[1] - b[1])) {
    held += change;
    most = Math.max(most, held);
  }
  return most;
}
