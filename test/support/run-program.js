import { execFile } from "node:child_process";
import { promisify } from "node:util";

/** Runs source text as a program that imports the built package. Rejects unless it ends by itself. */
export function runProgram(source, { flags = [], type = "module" } = {}) {
  return promisify(execFile)(process.execPath, [...flags, `--input-type=${type}`, "--eval", source], {
    cwd: new URL("../..", import.meta.url),
    timeout: 45_000,
  });
}
