import { execFile } from "node:child_process";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

/** The `headgate` command of the checkout that is built in this folder. */
export const commandIn = (folder) => join(folder, "dist/cli/main.js");
export const COMMAND = commandIn(fileURLToPath(new URL("../../", import.meta.url)));

/** Runs `headgate` to its end. `json` is its output, parsed, if it was asked for that. */
export function headgate(args, { input = "", env } = {}) {
  return new Promise((resolve) => {
    const options = { env: { ...process.env, ...env }, timeout: 100_000, maxBuffer: 2 ** 26 };
    const child = execFile(
      process.execPath,
      [COMMAND, ...args.map(String)],
      options,
      (error, stdout, stderr) => {
        const json = args.includes("--json") && !error ? JSON.parse(stdout) : undefined;
        resolve({ code: error?.code ?? 0, stdout, stderr, json });
      },
    );
    child.stdin.on("error", () => {}).end(input);
  });
}
