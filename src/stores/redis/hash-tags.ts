/**
 * The hash tags that keys are spread over on a cluster, each with its slot. They are few, so that batches
 * survive, and evenly spaced over the slots, so that masters get equal shares. Stored keys depend on them.
 */
// biome-ignore format: a table
export const HASH_TAGS: readonly (readonly [tag: string, slot: number])[] = [
  ["6u", 257], ["by", 758], ["25", 1281], ["f9", 1782], ["0n", 2301], ["db", 2826], ["o2", 3333], ["gg", 3836],
  ["8c", 4345], ["06", 4864], ["4g", 5392], ["4v", 5888], ["ed", 6397], ["m1", 6916], ["fa", 7435], ["2m", 7932],
  ["k4", 8455], ["ca", 8958], ["4h", 9471], ["x5", 9990], ["63", 10499], ["ez", 11010], ["2s", 11523], ["yk", 12044],
  ["z6", 12551], ["6k", 13054], ["ab", 13567], ["i7", 14086], ["c9", 14595], ["0p", 15106], ["gy", 15619], ["40", 16130],
];
