import { printable } from "../view/text.js";

type Level = "info" | "warn" | "error";
export type LogFields = { message: string } & Record<string, unknown>;

const LINES_PER_SECOND = 5;

/** One line of JSON for each thing that happens. */
export class Log {
  readonly #rations = new Map<string, { since: number; lines: number; unlogged: number }>();

  constructor(private readonly output: NodeJS.WritableStream) {}

  write(level: Level, event: string, fields: LogFields): void {
    this.output.write(
      `${printable(JSON.stringify({ time: new Date().toISOString(), level, event, ...fields }))}\n`,
    );
  }

  /** For what a flood can cause: five lines a second of each event. `unlogged` counts those left out before a line. */
  sample(level: Level, event: string, fields: () => LogFields): void {
    const now = performance.now();
    const ration = this.#rations.get(event) ?? { since: now, lines: 0, unlogged: 0 };
    if (now - ration.since >= 1000) Object.assign(ration, { since: now, lines: 0 });
    if (ration.lines++ >= LINES_PER_SECOND) {
      ration.unlogged++;
      return;
    }
    this.write(level, event, { ...fields(), unlogged: ration.unlogged || undefined });
    ration.unlogged = 0;
    this.#rations.set(event, ration);
  }
}
