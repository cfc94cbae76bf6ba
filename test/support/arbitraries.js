import fc from "fast-check";
import { capacityOf, SPENT } from "./naive-model.js";

export const ALGORITHMS = Object.keys(SPENT);
const YEAR_MS = 365 * 86_400_000;

const size = fc.oneof(
  { weight: 5, arbitrary: fc.integer({ min: 0, max: 12 }) },
  { weight: 3, arbitrary: fc.integer({ min: 95, max: 400 }) },
  { weight: 2, arbitrary: fc.constantFrom(1e9, 999_999_937, 1e15 - 11) },
);
const period = fc.oneof(
  fc.integer({ min: 1, max: 3000 }),
  fc.constantFrom(60_000, 31 * 86_400_000, YEAR_MS + 1),
);

/** A valid limit of one of these algorithms. */
export const limitOf = (...algorithms) =>
  fc
    .record({
      algorithm: fc.constantFrom(...algorithms),
      limit: size,
      perMs: period,
      burst: fc.option(fc.integer({ min: 0, max: 30 }), { nil: undefined }),
    })
    .map((limit) =>
      limit.algorithm.endsWith("bucket") && limit.limit > 0 ? limit : { ...limit, burst: undefined },
    )
    .filter((limit) => capacityOf(limit) <= 1e15);

export const toOptions = ({ perMs, ...limit }, index = 0) => ({
  ...limit,
  per: `${perMs}ms`,
  name: `n${index}`,
});

/** A function from a scale, such as a period or a capacity, to an amount that is telling at that scale. */
export const amount = fc.oneof(
  { weight: 4, arbitrary: fc.integer({ min: 0, max: 3 }).map((whole) => () => whole) },
  {
    weight: 4,
    arbitrary: fc.integer({ min: 0, max: 400 }).map((part) => (scale) => Math.floor((scale * part) / 997)),
  },
  { weight: 1, arbitrary: fc.integer({ min: -1, max: 1 }).map((off) => (scale) => Math.max(0, scale + off)) },
);

export const costFor = (limit, scaled) => Math.min(1e15, scaled(capacityOf(limit)));
