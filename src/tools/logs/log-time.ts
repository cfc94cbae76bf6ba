const MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const CLOCK = String.raw`(\d\d):(\d\d):(\d\d)([.,]\d+)? ?(?:Z|UTC|GMT|([+-])(\d\d):?(\d\d)?)?`;
const APACHE = new RegExp(String.raw`^(\d\d?)/([a-z]{3})/(\d{4})[: ]${CLOCK}$`, "i");
const ISO = new RegExp(String.raw`^(\d{4})[-/](\d\d)[-/](\d\d)[T ]${CLOCK}$`, "i");
/** The year 2248, up to which times are sorted. */
const LATEST_MS = 2 ** 43;

function fromParts(year: string, month: number, day: string, clock: (string | undefined)[]): number {
  const [hours, minutes, seconds, fraction = "", sign, zoneHours = 0, zoneMinutes = 0] = clock;
  const date = new Date(Date.UTC(Number(year), month, Number(day), Number(hours), Number(minutes)));
  const isReal =
    date.getUTCMonth() === month &&
    date.getUTCDate() === Number(day) &&
    Number(minutes) < 60 &&
    Number(seconds) < 61;
  const zoneMs = (sign === "-" ? -1 : 1) * (Number(zoneHours) * 60 + Number(zoneMinutes)) * 60_000;
  const ms = Number(fraction.slice(1, 4).padEnd(3, "0"));
  return isReal ? date.getTime() + Number(seconds) * 1000 + ms - zoneMs : Number.NaN;
}

function fromText(text: string): number {
  const apache = APACHE.exec(text);
  if (apache)
    return fromParts(apache[3], MONTHS.indexOf(apache[2].toLowerCase()), apache[1], apache.slice(4));
  const iso = ISO.exec(text);
  if (iso) return fromParts(iso[1], Number(iso[2]) - 1, iso[3], iso.slice(4));
  return /^\d+(\.\d+)?$/.test(text) ? fromEpoch(Number(text)) : Number.NaN;
}

/** Seconds, or their thousandths, millionths or billionths: for any time since 1973 its size tells which. */
function fromEpoch(value: number): number {
  const perMs = value < 1e11 ? 0.001 : value < 1e14 ? 1 : value < 1e17 ? 1000 : 1e6;
  return value >= 1e8 ? Math.floor(value / perMs + 0.001) : Number.NaN;
}

/** Epoch milliseconds, or `undefined` if it is no time. A time with no zone is in UTC. */
export function parseTime(value: unknown): number | undefined {
  const ms =
    typeof value === "number" ? fromEpoch(value) : typeof value === "string" ? fromText(value) : Number.NaN;
  return ms >= 0 && ms < LATEST_MS ? ms : undefined;
}

/** The shape of `17/May/2015:10:05:03 +0000`. */
const enum Usual {
  Length = 26,
  Minutes = 15,
  Seconds = 18,
  Zone = 20,
}
let latestHour = { head: "", tail: "", ms: 0 };

function sixtieths(text: string, at: number): number {
  const tens = text.charCodeAt(at) - 48;
  const ones = text.charCodeAt(at + 1) - 48;
  return tens >= 0 && tens < 6 && ones >= 0 && ones < 10 ? tens * 10 + ones : Number.NaN;
}

/** `parseTime` for a piece of a text. It is quick for a time in Apache's form and in the hour of the last one. */
export function parseTimeAt(text: string, start: number, end: number): number | undefined {
  if (end - start !== Usual.Length || text[start + 2] !== "/" || text[start + Usual.Seconds - 1] !== ":")
    return parseTime(text.slice(start, end));
  const withinHour =
    (sixtieths(text, start + Usual.Minutes) * 60 + sixtieths(text, start + Usual.Seconds)) * 1000;
  const head = text.slice(start, start + Usual.Minutes);
  const tail = text.slice(start + Usual.Zone, end);
  if (withinHour >= 0 && head === latestHour.head && tail === latestHour.tail)
    return latestHour.ms + withinHour;
  const time = parseTime(text.slice(start, end));
  if (time !== undefined && withinHour >= 0) latestHour = { head, tail, ms: time - withinHour };
  return time;
}
