import { commandIn } from "./command.js";
import { send } from "./http-client.js";
import { startProcess } from "./server-process.js";
import { asking, post } from "./service.js";

/** Runs `headgate serve` from the build in the folder, on loopback, until it is stopped. It may outlast a test. */
export async function serveBuild(folder, policyFile) {
  const flags = ["--policy", policyFile, "--port", "0", "--admin-port", "0"];
  const line = [commandIn(folder), "serve", ...flags];
  const running = await startProcess(process.execPath, line, /^.*"listening".*\n/m);
  const { url, adminUrl, adminToken } = JSON.parse(running.match[0]);
  const [port, adminPort] = [url, adminUrl].map((one) => Number(new URL(one).port));
  const headers = { authorization: `Bearer ${adminToken}` };
  return {
    ...running,
    /** Posts to the check API. */
    call: async (name, body) => (await post(port, `/v1/${name}`, body)).json,
    block: (body) => post(adminPort, "/api/block", body, headers),
    blocks: async () => (await send(adminPort, "/api/blocks", { headers })).json[0].blocks,
    /** What a gateway is told about a request from this address. */
    statusOf: async (uri, ip) => (await send(port, ...asking(uri, { ip }))).status,
  };
}
