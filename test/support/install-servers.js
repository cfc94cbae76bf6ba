import { installIfStale } from "../../scripts/install.js";
import { FETCH_COMMAND, fetchHazelcast } from "./hazelcast-server.js";
import { ensureInstalled, FOR_TESTS, installCommand } from "./programs.js";

function missing(what, command) {
  const problem = `${what} is missing and could not be installed. Install it: ${command}`;
  if (process.env.CI === "true") throw new Error(problem);
  console.warn(`Skipping the tests that need ${what}. ${problem}`);
}

export default function installServers() {
  for (const program of FOR_TESTS) {
    if (!ensureInstalled(program)) missing(program, installCommand(program));
  }
  try {
    fetchHazelcast();
  } catch {
    missing("Hazelcast's jar", FETCH_COMMAND);
  }
  try {
    installIfStale(new URL("../runtimes/", import.meta.url));
  } catch {
    missing("Bun, Deno or workerd", "npm ci --prefix test/runtimes");
  }
}
