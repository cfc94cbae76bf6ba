import type { TimeOrder } from "../logs/time-order.js";

/**
 * For each rule, the most requests that each client made under it in any span of `perMs`. `rulesOfShape` has
 * the indexes of the rules that each shape falls under.
 */
export function peaksOf(
  order: TimeOrder,
  rulesOfShape: number[][],
  rules: number,
  clients: number,
  perMs: number,
): Uint32Array[] {
  const table = (): Uint32Array[] => Array.from({ length: rules }, () => new Uint32Array(clients));
  const [inSpan, peaks] = [table(), table()];
  for (let group = 0; group < order.groups; group++) {
    const [newest, oldest] = [order.cursor(group), order.cursor(group)];
    oldest.next();
    while (newest.next()) {
      for (; oldest.time <= newest.time - perMs; oldest.next())
        for (const rule of rulesOfShape[oldest.shape]) inSpan[rule][oldest.client]--;
      for (const rule of rulesOfShape[newest.shape])
        peaks[rule][newest.client] = Math.max(peaks[rule][newest.client], ++inSpan[rule][newest.client]);
    }
  }
  return peaks;
}

/** The peaks of the clients that made any request, the lowest first. */
export const sortedPeaks = (peaks: Uint32Array): Uint32Array => peaks.filter((peak) => peak > 0).sort();

/** The peak that this share of the sorted ones do not exceed. */
export const quantile = (sorted: Uint32Array, share: number): number =>
  sorted[Math.max(0, Math.ceil(sorted.length * share) - 1)];

/** How many peaked at 1, at 2, at 3 or 4, at 5 to 8, and so on. */
export function histogramOf(sorted: Uint32Array): number[] {
  const binOf = (peak: number): number => Math.ceil(Math.log2(peak));
  const bins = new Array<number>(binOf(sorted.at(-1) ?? 1) + 1).fill(0);
  for (const peak of sorted) bins[binOf(peak)]++;
  return bins;
}
