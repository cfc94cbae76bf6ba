import { formatNumber, printable } from "../view/text.js";

export type Cell = string | number;

/** Prints lines, in which nothing can steer the terminal. */
export function print(lines: string[]): void {
  console.log(lines.map(printable).join("\n"));
}

export function printJson(value: unknown): void {
  print(JSON.stringify(value, null, 2).split("\n"));
}

/** Rows in aligned columns, with numbers to the right. */
export function columns(rows: Cell[][]): string[] {
  const texts = rows.map((row) =>
    row.map((cell) => (typeof cell === "number" ? formatNumber(cell) : printable(cell))),
  );
  const widths = (texts[0] ?? []).map((_, column) => Math.max(...texts.map((row) => row[column].length)));
  const isNumeric = (column: number): boolean => typeof rows[rows.length - 1][column] === "number";
  const pad = (text: string, column: number): string =>
    isNumeric(column) ? text.padStart(widths[column]) : text.padEnd(widths[column]);
  return texts.map((row) => `  ${row.map(pad).join("  ")}`.trimEnd());
}
