import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import { isInstalled } from "./programs.js";
import { onFreePort, startProcess, temporaryFolder } from "./server-process.js";

const VERSION = "5.7.0";
const SHA256 = "241ec66cea8491787f68c3336f069ac463877af50bdb7676cd9d538f1940dc33";
const SOURCE = `https://repo.maven.apache.org/maven2/com/hazelcast/hazelcast/${VERSION}/hazelcast-${VERSION}.jar`;
const JAR = fileURLToPath(new URL(`../../node_modules/.cache/hazelcast-${VERSION}.jar`, import.meta.url));

export const FETCH_COMMAND = `curl --create-dirs -o ${JAR} ${SOURCE}`;
export const hasHazelcast = () => existsSync(JAR) && isInstalled("java");

/** Fetches the member's jar from Maven Central, once. */
export function fetchHazelcast() {
  if (existsSync(JAR)) return;
  mkdirSync(dirname(JAR), { recursive: true });
  execFileSync("curl", [
    "--silent",
    "--show-error",
    "--fail",
    "--location",
    "--retry",
    "3",
    "-o",
    `${JAR}.part`,
    SOURCE,
  ]);
  const hash = createHash("sha256")
    .update(readFileSync(`${JAR}.part`))
    .digest("hex");
  if (hash !== SHA256) throw new Error(`${SOURCE} has the wrong checksum`);
  renameSync(`${JAR}.part`, JAR);
}

// A member's defaults phone home and look for others on the network. This one keeps to loopback.
const configFor = (port, ports) => `hazelcast:
  cluster-name: test
  properties:
    hazelcast.phone.home.enabled: false
    hazelcast.socket.bind.any: false
    hazelcast.wait.seconds.before.join: 0
    hazelcast.max.join.seconds: 20
  network:
    port: { port: ${port}, auto-increment: false }
    reuse-address: true
    interfaces: { enabled: true, interfaces: [127.0.0.1] }
    join:
      auto-detection: { enabled: false }
      multicast: { enabled: false }
      tcp-ip: { enabled: true, member-list: [${ports.map((one) => `"127.0.0.1:${one}"`)}] }
`;

/** Starts a member of the cluster "test" on loopback, alone or joining the member on the port `joining`. */
export async function startHazelcast({ port, joining } = {}) {
  if (port === undefined) return onFreePort((free) => startHazelcast({ port: free, joining }));
  let removeFolder;
  const config = temporaryFolder((remove) => (removeFolder = remove))("hazelcast.yaml");
  writeFileSync(config, configFor(port, [joining ?? port]));
  const java = [
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    `-Dhazelcast.config=${config}`,
    "-cp",
    JAR,
  ];
  const main = "com.hazelcast.core.server.HazelcastMemberStarter";
  const server = await startProcess("java", [...java, main], /is STARTED/).finally(() => removeFolder());
  return { ...server, port, address: `127.0.0.1:${port}` };
}
