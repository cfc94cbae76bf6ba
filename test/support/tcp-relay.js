import { once } from "node:events";
import { connect, createServer } from "node:net";

/** Relays to a loopback port. After `cutNextReply`, the next reply that matches is dropped and its connection cut. */
export async function startRelay(port) {
  const sockets = new Set();
  let cutting;
  const server = createServer((client) => {
    const upstream = connect(port, "127.0.0.1");
    const cut = () => {
      for (const socket of [client, upstream]) socket.destroy();
    };
    for (const socket of [client, upstream])
      sockets.add(socket.setNoDelay().on("error", cut).on("close", cut));
    client.pipe(upstream);
    upstream.on("data", (reply) => {
      if (!cutting?.test(reply)) return void client.write(reply);
      cutting = undefined;
      cut();
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    port: server.address().port,
    cutNextReply(matching = /./s) {
      cutting = matching;
    },
    stop() {
      for (const socket of sockets) socket.destroy();
      server.close();
    },
  };
}
