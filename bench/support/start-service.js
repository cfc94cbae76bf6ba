import { writeFileSync } from "node:fs";
import { COMMAND } from "../../test/support/command.js";
import { startProcess, temporaryFolder } from "../../test/support/server-process.js";

/** Runs `headgate serve` until this process exits, in front of a port on loopback if it is given one. */
export async function startService(policy, upstream) {
  const file = temporaryFolder((remove) => process.once("exit", remove))("policy.json");
  writeFileSync(file, JSON.stringify(policy));
  const flags = [
    "--policy",
    file,
    "--port",
    "0",
    "--host",
    "127.0.0.1",
    ...(upstream ? ["--upstream", `http://127.0.0.1:${upstream}`] : []),
  ];
  const running = await startProcess(
    process.execPath,
    [COMMAND, "serve", ...flags],
    /listening at http:\/\/[\d.]+:(\d+)"/,
  );
  return { ...running, port: Number(running.match[1]) };
}
