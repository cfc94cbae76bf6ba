import { execSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";

/** Installs the dependencies of the package in `folder`, unless its lock file is as it was last time. */
export function installIfStale(folder, flags = "") {
  const lock = readFileSync(new URL("package-lock.json", folder), "utf8");
  const installed = new URL("node_modules/.installed-lock.json", folder);
  if (existsSync(installed) && readFileSync(installed, "utf8") === lock) return;
  execSync(`npm ci --include=dev --no-audit --no-fund --loglevel=error ${flags}`, {
    cwd: folder,
    stdio: "inherit",
  });
  writeFileSync(installed, lock);
}
