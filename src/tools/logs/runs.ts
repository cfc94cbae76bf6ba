import { readSync } from "node:fs";

// Sorted runs of records in a file, and their merging.

// A record is a double, which holds its time and its status, and two whole numbers of four bytes.
const RECORD_BYTES = 16;
export const STATUSES = 1024;
const BLOCK_RECORDS = 1024;

export class Records {
  readonly stamps: Float64Array;
  readonly words: Uint32Array;

  constructor(count: number) {
    this.stamps = new Float64Array(count * 2);
    this.words = new Uint32Array(this.stamps.buffer);
  }

  timeAt(index: number): number {
    return Math.floor(this.stamps[index * 2] / STATUSES);
  }
}

/** Reads one sorted run back, a block at a time. */
export class RunReader {
  readonly block = new Records(BLOCK_RECORDS);
  index = 0;
  /** `Infinity` at its end. */
  time = 0;
  #inBlock = 0;

  /** `position` and `end` count records in the file. */
  constructor(
    private readonly file: number,
    public position: number,
    private readonly end: number,
  ) {
    this.advance();
  }

  advance(): void {
    if (++this.index >= this.#inBlock) {
      this.#inBlock = Math.min(BLOCK_RECORDS, this.end - this.position);
      readSync(this.file, this.block.words, 0, this.#inBlock * RECORD_BYTES, this.position * RECORD_BYTES);
      this.position += this.#inBlock;
      this.index = 0;
    }
    this.time = this.#inBlock === 0 ? Infinity : this.block.timeAt(this.index);
  }

  /** Of two requests at one time, the one that was read first comes first. */
  precedes(other: RunReader): boolean {
    return this.time < other.time || (this.time === other.time && this.end < other.end);
  }
}

/** Goes through the records in the order of their times. Its fields are those of the latest `next`. */
export class Cursor {
  time = 0;
  status = 0;
  client = 0;
  shape = 0;

  /** `heap` has the earliest run first. */
  constructor(private readonly heap: RunReader[]) {
    heap.sort((a, b) => (a.precedes(b) ? -1 : 1));
  }

  next(): boolean {
    const { heap } = this;
    const run = heap[0];
    this.time = run.time;
    if (run.time === Infinity) return false;
    const { block, index } = run;
    this.status = block.stamps[index * 2] - run.time * STATUSES;
    this.client = block.words[index * 4 + 2];
    this.shape = block.words[index * 4 + 3];
    run.advance();
    let at = 0;
    for (let child = 1; child < heap.length; child = 2 * at + 1) {
      if (child + 1 < heap.length && heap[child + 1].precedes(heap[child])) child++;
      if (run.precedes(heap[child])) break;
      heap[at] = heap[child];
      at = child;
    }
    heap[at] = run;
    return true;
  }
}
