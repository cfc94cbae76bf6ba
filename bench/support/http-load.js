import { Duplex } from "node:stream";
import { addresses, RUN_MS } from "./load.js";

const CONNECTIONS = 64;

/**
 * Keeps connections to an HTTP server busy through streams in memory, each from its own address. With no
 * kernel and no load generator in the way, a microsecond of middleware shows. Each request arrives in a
 * callback of its own, as it would from a socket. Returns a function that measures CPU microseconds a request.
 */
function connect(server, targets, expected) {
  const requests = targets.map((target) => Buffer.from(`GET ${target} HTTP/1.1\r\nHost: localhost\r\n\r\n`));
  let sent = 0;
  let onAnswer;
  const senders = addresses(CONNECTIONS).map((remoteAddress) => {
    const send = () => socket.push(requests[sent++ % requests.length]);
    const socket = new Duplex({
      decodeStrings: false,
      read() {},
      writev(chunks, done) {
        const { chunk } = chunks[0];
        if (chunk.length > 0 && sent % 97 === 0 && !expected.test(chunk))
          throw new Error(`Unexpected answer: ${chunk}`);
        done();
        if (chunk.length > 0) onAnswer(send);
      },
    });
    server.emit("connection", Object.assign(socket, { remoteAddress, setTimeout() {} }));
    return send;
  });

  return () =>
    new Promise((resolve) => {
      const [sentBefore, cpuBefore, endAt] = [sent, process.cpuUsage(), performance.now() + RUN_MS];
      let busy = senders.length;
      onAnswer = (send) => {
        if (performance.now() < endAt) return void setImmediate(send);
        if (--busy > 0) return;
        const { user, system } = process.cpuUsage(cpuBefore);
        resolve((user + system) / (sent - sentBefore));
      };
      for (const send of senders) send();
    });
}

/**
 * Returns a function that measures the CPU microseconds that `limited` spends on a request beyond what
 * `bare` does. Both run in one process, since two processes differ by more than that.
 */
export function addedCpu(bare, limited, targets = ["/"]) {
  const measureBare = connect(bare, targets, /^HTTP\/1\.1 200/);
  const measureLimited = connect(limited, targets, /^HTTP\/1\.1 200.*\r\nx-ratelimit-limit/is);
  return async () => {
    const figures = [
      await measureBare(),
      await measureLimited(),
      await measureLimited(),
      await measureBare(),
    ];
    return (figures[1] + figures[2] - figures[0] - figures[3]) / 2;
  };
}
