import { Cell, StatePage } from "./state.js";

/** A stored state is this byte, then its cells and its history as little-endian doubles. */
export const FORMAT_VERSION = 1;
export const HEAD_BYTES = 1 + 8 * Cell.Count;

/** Reads a stored state into row 0 of a new page. No bytes are a key never seen. */
export function decodeState(bytes: Buffer): StatePage {
  const page = new StatePage(1);
  page.clear(0);
  if (bytes.length === 0) return page;
  for (let cell = 0; cell < Cell.Count; cell++) page.cells[cell] = bytes.readDoubleLE(1 + 8 * cell);
  if (bytes.length > HEAD_BYTES) {
    const history: number[] = [];
    for (let offset = HEAD_BYTES; offset < bytes.length; offset += 8)
      history.push(bytes.readDoubleLE(offset));
    page.setHistory(0, history);
  }
  return page;
}
