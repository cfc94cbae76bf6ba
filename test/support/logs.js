const MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
export const START = Date.UTC(2026, 2, 31, 23, 50);

/** Numbers from 0 to 1, the same each time for one seed. */
export function randomFrom(seed) {
  let state = seed;
  return () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return state / 2 ** 32;
  };
}

export function apacheTime(time, zoneMinutes = 0) {
  const [year, month, day, ...clock] = new Date(time + zoneMinutes * 60_000).toISOString().split(/\D/, 6);
  const zone = new Date(Math.abs(zoneMinutes) * 60_000).toISOString().slice(11, 16).replace(":", "");
  return `${day}/${MONTHS[month - 1]}/${year}:${clock.join(":")} ${zoneMinutes < 0 ? "-" : "+"}${zone}`;
}

const AGENT =
  "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0 Safari/537.36";

export const combined = ({ client, user = "-", time, zone, method = "GET", path = "/", status = 200 }) =>
  `${client} - ${user} [${apacheTime(time, zone)}] "${method} ${path} HTTP/1.1" ${status} 512 "-" "${AGENT}"`;

const iso = (time) => new Date(time).toISOString();

/** Each writes a request as a line. */
export const FORMATS = {
  combined,
  common: (request) => combined(request).split(' "-"')[0],
  "with a virtual host": (request) => `shop.example:443 ${combined(request)}`,
  "with extra fields": (request) => `${combined(request)} "-" rt=0.012 [x] "a \\"b\\""`,
  "with a user": (request) => `shop.example ${combined({ ...request, user: "a user" })}`,
  "through Docker": (request) => `web-1  | ${combined(request)}`,
  "in other zones": (request) => combined({ ...request, zone: [330, -480, 0][(request.time / 1000) % 3] }),
  Caddy: ({ client, time, method, path, status }) =>
    JSON.stringify({
      level: "info",
      ts: time / 1000,
      request: { remote_ip: client, method, uri: path, headers: {} },
      status,
    }),
  Traefik: ({ client, time, method, path, status }) =>
    JSON.stringify({
      ClientHost: client,
      RequestMethod: method,
      RequestPath: path,
      DownstreamStatus: status,
      StartUTC: iso(time).replace("Z", "000001Z"),
    }),
  "nginx's JSON": ({ client, time, method, path, status }) =>
    JSON.stringify({
      time_local: apacheTime(time, 60),
      remote_addr: client,
      request: `${method} ${path} HTTP/2.0`,
      status: `${status}`,
    }),
  ALB: ({ client, time, method, path, status }) =>
    `h2 ${iso(time).replace("Z", "123Z")} app/shop/50dc ${client}:${1024 + (time % 9973)} - -1 -1 -1 ${status} - 34 366 ` +
    `"${method} https://shop.example:443${path} HTTP/2.0" "${AGENT}" - - arn:aws:x "Root=1-5" "-" "-" 0`,
};

/** Requests in the order of their times, which are whole seconds. A few clients make most of them. */
export function* traffic({ count, clients, perSecond, seed = 1 }) {
  const random = randomFrom(seed);
  const id = (most) => Math.floor(random() * most);
  for (let index = 0; index < count; index++) {
    const who = Math.floor(random() ** 3 * clients);
    const client =
      who % 7 === 3
        ? `2001:db8:${who.toString(16)}::${id(2) + 1}`
        : `10.${who >> 16}.${(who >> 8) & 255}.${who & 255}`;
    const [method, path] = [
      ["GET", `/users/${id(100_000)}`],
      ["GET", `/users/${id(100_000)}/orders?page=${id(9)}`],
      ["GET", "/search?q=a%20b"],
      ["POST", "/login"],
    ][id(4)];
    yield {
      client,
      time: START + 1000 * Math.floor(index / perSecond),
      method,
      path,
      status: random() < 0.3 ? 401 : 200,
    };
  }
}

export const linesOf = (requests, format = combined) =>
  `${requests.map((request) => format(request)).join("\n")}\n`;
