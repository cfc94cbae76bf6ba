import type { Framework } from "../framework.js";
import { percentDecode } from "../routes/path.js";
import { decodeHeader, PARAMETER, spellCookie, spellHeader } from "./spelling.js";

/** A list has each value that an app might take. An empty text in it means that an app might find none. */
export type Values = string | string[] | undefined;

/** Headers that have commas within one value. */
const HAS_COMMAS = /^(?:user-agent|referer|cookie|accept.*|sec-ch-.*|(?:x-)?forwarded.*|via|date)$/;
const NOT_PLAIN = /[^!-+\--~]/;
const USUAL_BEARER = /^Bearer [!-+\--~]+$/;
/** A comma that starts new credentials, and not the next of a scheme's parameters. */
const NEXT_CREDENTIALS = /,(?! ?[\w-]+ ?=[^=])/;

function linesOf<Request>(framework: Framework<Request>, request: Request, name: string): Values {
  return framework.unknownApp?.headerLines
    ? framework.unknownApp.headerLines(request, name)
    : framework.header(request, name);
}

/** Frameworks and gateways join a header's lines with commas. A list such as `CN=ann,O=Acme` is one value. */
function itemsOf(name: string, line: string): string[] {
  if (name === "authorization") return line.split(NEXT_CREDENTIALS);
  const items = line.split(",");
  return HAS_COMMAS.test(name) || items.every((item) => PARAMETER.test(item.trim())) ? [line] : items;
}

export const valuesInHeader = (name: string, line: string): string[] =>
  itemsOf(name, line).map((item) => spellHeader(name, item));

export function headerValues<Request>(framework: Framework<Request>, request: Request, name: string): Values {
  let lines = linesOf(framework, request, name);
  if (name === "host") lines = [lines ?? [], framework.authority?.(request) ?? []].flat();
  if (lines === undefined) return undefined;
  if (
    typeof lines === "string" &&
    (!NOT_PLAIN.test(lines) || (name === "authorization" && USUAL_BEARER.test(lines)))
  )
    return lines;
  return [lines].flat().flatMap((line) => valuesInHeader(name, line));
}

/** Many apps take the second word, or the only one, whatever the scheme. Others find no token there. */
export function tokensIn(line: string): string[] {
  return line.split(",").flatMap((item) => {
    const [first, second] = decodeHeader(item.trim()).split(/\s+/, 2);
    if (first.toLowerCase() === "bearer") return second ?? "";
    return ["", second ?? first.replace(/^bearer/i, "")];
  });
}

export function bearerValues<Request>(framework: Framework<Request>, request: Request): Values {
  const lines = linesOf(framework, request, "authorization");
  if (lines === undefined) return undefined;
  if (typeof lines === "string" && USUAL_BEARER.test(lines)) return lines.slice("Bearer ".length);
  return [lines].flat().flatMap(tokensIn);
}

export function cookieValues<Request>(framework: Framework<Request>, request: Request, name: string): Values {
  const values: string[] = [];
  // PHP reads a dot or a space in a name as an underscore, and ASP.NET ignores case.
  const spellName = (text: string): string => text.trim().toLowerCase().replace(/[ .]/g, "_");
  const wanted = spellName(name);
  for (const pair of framework.header(request, "cookie")?.split(";") ?? []) {
    const equalsAt = pair.indexOf("=");
    if (equalsAt < name.length) continue;
    const written = pair.slice(0, equalsAt).trim();
    // Spelling every name took a third of the time of a request with 80 cookies.
    const mayMatch = written.length === wanted.length || written.includes("%");
    if (mayMatch && spellName(percentDecode(written)) === wanted)
      values.push(spellCookie(pair.slice(equalsAt + 1)));
  }
  return values;
}
