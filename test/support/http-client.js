import { request } from "node:http";
import { text } from "node:stream/consumers";

/** Sends the target exactly as given, which `fetch` would not. `to` is a loopback port or a socket's path. */
export function send(to, target = "/", { method = "GET", headers = {}, body, signal } = {}) {
  const where = typeof to === "number" ? { host: "127.0.0.1", port: to } : { socketPath: to };
  return new Promise((resolve, reject) => {
    const outgoing = request({ ...where, path: target, method, headers, signal, agent: false }, (response) =>
      text(response).then((content) => {
        const json =
          /json/.test(response.headers["content-type"]) && content ? JSON.parse(content) : undefined;
        resolve({ status: response.statusCode, headers: response.headers, text: content, json });
      }, reject),
    );
    outgoing.on("error", reject).end(body);
  });
}

/** The statuses of requests sent one after another. Each is a target, or the arguments of `send`. */
export async function statuses(to, ...requests) {
  const results = [];
  for (const one of requests) results.push((await send(to, ...[one].flat())).status);
  return results;
}
