import { Cell, StatePage } from "./state.js";

// A stored state is a log's older entries, then a summary. With the summary last, one write in place
// adds an entry and updates it. The formats are those of Lua's `struct`.

export const FORMAT_VERSION = 1;
/** Time and units. */
export const ENTRY = { format: "<dd", bytes: 16 };
/** The cells, the generation, when the store drops the key, how many entries have expired, and the version. */
export const SUMMARY = { format: `<${"d".repeat(Cell.Count)}ddI4B`, bytes: 8 * Cell.Count + 8 + 8 + 4 + 1 };

/** Reads a stored state into row 0 of a new page. No bytes are a key never seen. */
export function decodeState(bytes: Buffer): StatePage {
  const page = new StatePage(1);
  page.clear(0);
  if (bytes.length === 0) return page;
  const summaryAt = bytes.length - SUMMARY.bytes;
  for (let cell = 0; cell < Cell.Count; cell++) page.cells[cell] = bytes.readDoubleLE(summaryAt + 8 * cell);
  page.setGeneration(0, bytes.readDoubleLE(summaryAt + 8 * Cell.Count));
  const history = [1];
  const firstLive = ENTRY.bytes * bytes.readUInt32LE(bytes.length - 5);
  for (let offset = firstLive; offset < summaryAt; offset += 8) history.push(bytes.readDoubleLE(offset));
  if (history.length > 1) page.setHistory(0, history);
  return page;
}
