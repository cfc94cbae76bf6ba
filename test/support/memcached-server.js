import { once } from "node:events";
import { connect } from "node:net";
import { isInstalled } from "./programs.js";
import { onFreePort, startProcess } from "./server-process.js";
import { until } from "./until.js";

export const hasMemcached = isInstalled("memcached");

async function ask(port, command) {
  const socket = connect(port, "127.0.0.1");
  socket.write(`${command}\r\n`);
  const [reply] = await once(socket, "data").finally(() => socket.destroy());
  return String(reply);
}

/** Starts an empty Memcached on loopback. `ask` sends it one command. */
export async function startMemcached({ port, args = [] } = {}) {
  if (port === undefined) return onFreePort((free) => startMemcached({ port: free, args }));
  const user = process.getuid?.() === 0 ? ["-u", "nobody"] : [];
  // It prints nothing when it is ready, so the shell does, and then becomes it.
  const command = [
    "-c",
    'echo starting; exec memcached "$@"',
    "sh",
    "-l",
    "127.0.0.1",
    "-p",
    `${port}`,
    ...user,
    ...args,
  ];
  const server = await startProcess("sh", command, /starting/);
  await until(() => {
    if (/already in use/i.test(server.output())) throw new Error(server.output());
    return ask(port, "version").catch(() => false);
  });
  return { ...server, port, address: `127.0.0.1:${port}`, ask: (text) => ask(port, text) };
}
