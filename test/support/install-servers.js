import { ensureInstalled, installCommand, PACKAGES } from "./programs.js";

export default function installServers() {
  for (const program of Object.keys(PACKAGES)) {
    if (ensureInstalled(program)) continue;
    const problem = `${program} is missing and could not be installed. Install it: ${installCommand(program)}`;
    if (process.env.CI === "true") throw new Error(problem);
    console.warn(`Skipping the tests that need ${program}. ${problem}`);
  }
}
