import { badValue, OptionError, type Place } from "../../options/option-error.js";
import { readEach } from "../../options/read.js";

/** Reads one `host:port` or a list of them into one spelling, since keys are placed by these names. */
export function readHostPorts(value: unknown, place: Place, defaultPort: number): string[] {
  const mend = `Write it as "127.0.0.1:${defaultPort}".`;
  const names = readEach(value, place, (item, itemPlace) => {
    if (typeof item !== "string") throw badValue(itemPlace, item, mend);
    if (item.includes("@"))
      throw new OptionError(itemPlace, `has a login, which this store does not take. ${mend}`);
    const text = `tcp://${item.trim()}`;
    if (!/^[^/?#]+$/.test(item.trim()) || !URL.canParse(text)) throw badValue(itemPlace, item, mend);
    const { hostname, port } = new URL(text);
    return `${hostname.toLowerCase()}:${port || defaultPort}`;
  });
  if (names.length === 0) throw badValue(place, value, `Give at least one. ${mend}`);
  return [...new Set(names)];
}
