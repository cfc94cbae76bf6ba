import { spawn } from "node:child_process";
import { writeFileSync } from "node:fs";
import { text } from "node:stream/consumers";
import { requireInstalled } from "../../test/support/programs.js";
import { temporaryFolder } from "../../test/support/server-process.js";
import { RUN_MS } from "./load.js";

let folder;
let scripts = 0;

/** Returns a function that has wrk send these requests in turn over 64 connections, and gives the requests a second. */
export function wrkOn(port, requests, expectsDenials = false) {
  requireInstalled("wrk");
  folder ??= temporaryFolder((remove) => process.once("exit", remove));
  const script = folder(`load-${++scripts}.lua`);
  writeFileSync(
    script,
    `local all, at = {${requests.map((request) => JSON.stringify(request)).join(",")}}, 0
     init = function() io.stderr:write("started") end
     request = function() at = at % #all + 1 return all[at] end`,
  );
  return async () => {
    const wrk = spawn("wrk", ["-t1", "-c64", "-d2s", "-s", script, `http://127.0.0.1:${port}`]);
    // wrk times only whole seconds, but reports when it is interrupted.
    wrk.stderr.once("data", () => setTimeout(() => wrk.kill("SIGINT"), RUN_MS));
    const report = await text(wrk.stdout);
    if (/Socket errors/.test(report) || /Non-2xx/.test(report) !== expectsDenials)
      throw new Error(`Some requests failed:\n${report}`);
    return Number(/Requests\/sec:\s+(\S+)/.exec(report)[1]);
  };
}
