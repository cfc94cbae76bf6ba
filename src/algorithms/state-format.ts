import { Cell, StatePage } from "./state.js";

// A stored state is a head, then a log's older entries. The formats are those of Lua's `struct`.

export const FORMAT_VERSION = 1;
/** The format version, the cells, when the store drops the key, and how many of the entries have expired. */
export const STORED_HEAD = { format: `<B${"d".repeat(Cell.Count)}dI4`, bytes: 1 + 8 * Cell.Count + 8 + 4 };
/** Time and units. */
export const ENTRY = { format: "<dd", bytes: 16 };

/** Reads a stored state into row 0 of a new page. No bytes are a key never seen. */
export function decodeState(bytes: Buffer): StatePage {
  const page = new StatePage(1);
  page.clear(0);
  if (bytes.length === 0) return page;
  for (let cell = 0; cell < Cell.Count; cell++) page.cells[cell] = bytes.readDoubleLE(1 + 8 * cell);
  const history = [1];
  const firstLive = STORED_HEAD.bytes + ENTRY.bytes * bytes.readUInt32LE(STORED_HEAD.bytes - 4);
  for (let offset = firstLive; offset < bytes.length; offset += 8) history.push(bytes.readDoubleLE(offset));
  if (history.length > 1) page.setHistory(0, history);
  return page;
}
