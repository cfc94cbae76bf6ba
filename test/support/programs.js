import { spawnSync } from "node:child_process";

/** The programs that tests run, each with its Debian package. */
export const PACKAGES = {
  "redis-server": "redis-server",
  memcached: "memcached",
  java: "openjdk-17-jre-headless",
  curl: "curl",
  openssl: "openssl",
};

export const isInstalled = (program) => spawnSync("sh", ["-c", 'command -v "$0"', program]).status === 0;

export const installCommand = (program) => `sudo apt-get install ${PACKAGES[program]}`;

/** Installs the program's package if that needs no password. Says whether the program is there now. */
export function ensureInstalled(program) {
  if (isInstalled(program)) return true;
  const asRoot = process.getuid?.() === 0 ? [] : ["sudo", "-n"];
  for (const action of [["update"], ["install", "-y", "--no-install-recommends", PACKAGES[program]]]) {
    const [command, ...args] = [
      ...asRoot,
      "env",
      "DEBIAN_FRONTEND=noninteractive",
      "apt-get",
      "-qq",
      ...action,
    ];
    spawnSync(command, args, { stdio: ["ignore", "ignore", "inherit"] });
  }
  return isInstalled(program);
}
