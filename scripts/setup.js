// Makes a clone ready to run: installs dependencies when the lock file has changed, then builds.
import { execSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";

const root = new URL("..", import.meta.url);
const lock = readFileSync(new URL("package-lock.json", root), "utf8");
const installed = new URL("node_modules/.installed-lock.json", root);
const run = (command) => execSync(command, { cwd: root, stdio: "inherit" });

if (!existsSync(installed) || readFileSync(installed, "utf8") !== lock) {
  run("npm ci --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error");
  writeFileSync(installed, lock);
}
run("npm run --silent build");
