import fc from "fast-check";

// SEED=123 RUNS=5000 npm test explores further than the fixed default.
fc.configureGlobal({ seed: Number(process.env.SEED ?? 1), numRuns: Number(process.env.RUNS ?? 150) });
