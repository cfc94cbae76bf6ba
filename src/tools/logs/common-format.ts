import { parseAddress } from "../../policy/address/address.js";
import { type LogLine, methodAt, NO_REQUEST, type Parsed, present, targetEnd } from "./log-line.js";
import { parseTimeAt } from "./log-time.js";

const QUOTED = /"((?:[^"\\]|\\.)*)(?:"|$)/g;
/** The headers that the combined format has after the status, and the one that nginx's own example adds. */
const TRAILING = ["header:referer", "header:user-agent", "header:x-forwarded-for"];
const TIME_START = / \[\d\d?[/\d]/;
/** An address or a host name, perhaps with a port. */
const CLIENT = /^[\w.:%[\]-]{2,260}$/;

/** Both servers escape quotes, backslashes and odd bytes. */
function unescaped(text: string): string {
  return text.replace(/\\(?:x([\da-f]{2})|(.))/gi, (_, hex, character) =>
    hex ? String.fromCharCode(Number.parseInt(hex, 16)) : character,
  );
}

class CommonLine implements LogLine {
  constructor(
    readonly time: number,
    readonly client: string,
    readonly method: string,
    readonly target: string,
    readonly status: number,
    private readonly user: string | undefined,
    private readonly line: string,
    private readonly restAt: number,
  ) {}

  field(name: string): string | undefined {
    if (name === "user") return this.user;
    const position = TRAILING.indexOf(name);
    const value =
      position < 0 ? undefined : [...this.line.slice(this.restAt).matchAll(QUOTED)][position]?.[1];
    const isOther = position === 2 && parseAddress(value?.split(",").pop()?.trim() ?? "") === undefined;
    return isOther ? undefined : present(value);
  }
}

/** Reads what stands before the time. A virtual host may lead, and a user's name may have spaces. */
function clientAndUser(head: string): [client: string | undefined, user: string | undefined] {
  const words = head.trim().split(/\s+/);
  const usual = words.length - 3;
  const beforeDash = words.indexOf("-", 1) - 1;
  const isUsual = usual === 0 || beforeDash < 0 || parseAddress(words[usual] ?? "") !== undefined;
  const at = isUsual ? usual : beforeDash;
  return [
    words[at],
    present(
      words
        .slice(at + 2)
        .join(" ")
        .replace(/^""$/, ""),
    ),
  ];
}

/** Reads Apache's and nginx's common and combined formats. `undefined` if the line is not of their kind. */
export function parseCommon(line: string): Parsed | undefined {
  const space = line.indexOf(" ");
  const plain = line.startsWith(" - - [", space);
  const open = plain ? space + 5 : line.search(TIME_START) + 1;
  const close = line.indexOf("]", open);
  if (open === 0 || close < 0) return undefined;
  let client: string | undefined = line.slice(0, space);
  let user: string | undefined;
  if (!plain) [client, user] = clientAndUser(line.slice(0, open));
  if (client === undefined || !CLIENT.test(client)) return "its client is no address or host name";
  const time = parseTimeAt(line, open + 1, close);
  if (time === undefined) return "its time cannot be read";

  const start = line.indexOf('"', close) + 1;
  let end = line.indexOf('"', start);
  while (end > 0 && line[end - 1] === "\\" && !/^" \d{3}\b/.test(line.slice(end, end + 6)))
    end = line.indexOf('"', end + 1);
  if (start === 0 || end < 0) return "it breaks off";
  const gap = line.indexOf(" ", start);
  const method = gap < end ? methodAt(line, start, gap) : undefined;
  if (method === undefined) return NO_REQUEST;
  const target = line.slice(gap + 1, targetEnd(line, gap, end));
  const status = statusAt(line, end + 2);
  return new CommonLine(
    time,
    client,
    method,
    target.includes("\\") ? unescaped(target) : target,
    status,
    user,
    line,
    end + 1,
  );
}

function statusAt(line: string, at: number): number {
  let status = 0;
  for (let index = at; index < at + 3; index++) {
    const digit = line.charCodeAt(index) - 48;
    if (!(digit >= 0 && digit <= 9)) return 0;
    status = status * 10 + digit;
  }
  return status;
}
