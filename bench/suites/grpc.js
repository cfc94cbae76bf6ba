import { writeFileSync } from "node:fs";
import protobuf from "protobufjs";
import { METHOD_PATH, messageTypes } from "../../build/service/envoy/messages.js";
import { frame } from "../../build/service/grpc/framing.js";
import { commandIn } from "../../test/support/command.js";
import { CHECKOUT } from "../../test/support/released.js";
import { startProcess, temporaryFolder } from "../../test/support/server-process.js";
import { timesFastest } from "../support/compare.js";
import { grpcCaller } from "../support/grpc-load.js";
import { LIMIT } from "../support/limiters.js";
import { addresses, keysOf, throughput } from "../support/load.js";

const EMPTY = "an empty handler";
const CLIENTS = 10_000;
const IN_FLIGHT = 64;
/** The frame's flag and length. */
const PREFIX_BYTES = 5;

const types = messageTypes(protobuf);

const EMPTY_SERVER = `
  import { GrpcListener } from "${new URL("../../build/service/envoy/grpc-listener.js", import.meta.url)}";
  const listener = new GrpcListener(() => ({ overallCode: 1, statuses: [{ code: 1 }] }));
  console.log(JSON.stringify({ grpcUrl: await listener.listen(0, "127.0.0.1") }));`;

function serviceArguments(build) {
  const policy = temporaryFolder((remove) => process.once("exit", remove))("policy.json");
  writeFileSync(policy, JSON.stringify({ rules: [{ name: "api", limits: `${LIMIT}/minute` }] }));
  const command = commandIn(build);
  return [command, "serve", "--policy", policy, "--port", "0", "--admin-port", "0", "--grpc-port", "0"];
}

function frameFor(address) {
  const entries = [
    { key: "rule", value: "api" },
    { key: "remote_address", value: address },
  ];
  return frame(types.request.encode({ domain: "bench", descriptors: [{ entries }] }).finish());
}

async function cpuSecondsOf(adminUrl) {
  const metrics = await (await fetch(`${adminUrl}/metrics`)).text();
  return Number(/^process_cpu_seconds_total (\S+)/m.exec(metrics)[1]);
}

/** With a `build`, as beside another commit, a figure also has the server's CPU time for a call. */
export async function prepare(name, { build }) {
  const args =
    name === EMPTY ? ["--input-type=module", "-e", EMPTY_SERVER] : serviceArguments(build ?? CHECKOUT);
  const { match } = await startProcess(process.execPath, args, /^.*"grpcUrl".*\n/m);
  const { grpcUrl, adminUrl } = JSON.parse(match[0]);
  const send = grpcCaller(grpcUrl, METHOD_PATH);
  const frames = new Map(addresses(CLIENTS).map((address) => [address, frameFor(address)]));
  const nextAddress = keysOf({ keyCount: CLIENTS, keyKind: "IPv4" });
  async function call(address) {
    const answer = await send(frames.get(address));
    // An allowed call's answer begins with field 1, set to 1.
    if (answer[PREFIX_BYTES] !== 8 || answer[PREFIX_BYTES + 1] !== 1)
      throw new Error(`${name} did not allow a call.`);
  }
  const run = () => throughput(call, nextAddress, IN_FLIGHT);
  if (!build) return async () => (await run()).perSecond;
  return async () => {
    const before = await cpuSecondsOf(adminUrl);
    const { calls, perSecond } = await run();
    const cpuSeconds = (await cpuSecondsOf(adminUrl)) - before;
    return { perSecond, "µs of CPU for a call; below 1 is less": (cpuSeconds * 1e6) / calls };
  };
}

export const scenarios = [
  {
    title: "Service, gRPC",
    unit: "calls a second",
    runMs: 350,
    rounds: 9,
    warmUpRounds: 4,
    contenders: ["headgate", EMPTY],
    settings: {},
    goals: [timesFastest(EMPTY, [EMPTY], 0.8, "headgate")],
  },
];
