import { connect, type Socket } from "node:net";

/** The line that ends a reply, and the bytes that it announced or the lines that came before it. */
export interface Reply {
  line: string;
  data: Buffer | undefined;
}

interface Caller {
  resolve(reply: Reply): void;
  reject(error: Error): void;
}

const CRLF = "\r\n";
const KEEP_ALIVE_MS = 30_000;

/**
 * One pipelined connection that speaks as much of Memcached's text protocol as the store needs. No client
 * on npm both returns CAS tokens and promises never to resend. This one sends each call at most once.
 */
export class MetaClient {
  readonly #socket: Socket;
  #callers: Caller[] = [];
  #answered = 0;
  #unsent = "";
  #unread: Buffer = Buffer.alloc(0);

  constructor(server: string) {
    const { hostname, port } = new URL(`tcp://${server}`);
    const options = { host: hostname.replace(/^\[|\]$/g, ""), port: Number(port), noDelay: true };
    this.#socket = connect({ ...options, keepAlive: true, keepAliveInitialDelay: KEEP_ALIVE_MS }).unref();
    this.#socket.on("data", (chunk) => this.#read(chunk));
    this.#socket.on("error", (error: NodeJS.ErrnoException) =>
      this.#failAll(error.message || `${error.code}`),
    );
    this.#socket.on("close", () => this.#failAll("the connection was closed"));
  }

  get closed(): boolean {
    return !this.#socket.writable;
  }

  /** Each character of `command` is a byte. The calls of one turn of the event loop go out in one write. */
  call(command: string): Promise<Reply> {
    if (this.#unsent === "") setImmediate(() => this.#flush());
    this.#unsent += command + CRLF;
    return new Promise((resolve, reject) => this.#callers.push({ resolve, reject }));
  }

  close(): void {
    this.#socket.destroy();
  }

  #flush(): void {
    if (!this.closed) this.#socket.write(this.#unsent, "latin1");
    this.#unsent = "";
  }

  #read(chunk: Buffer): void {
    const bytes = this.#unread.length > 0 ? Buffer.concat([this.#unread, chunk]) : chunk;
    let start = 0;
    for (let at = 0, lineEnd = bytes.indexOf(10); lineEnd >= 0; lineEnd = bytes.indexOf(10, at)) {
      const line = bytes.toString("latin1", at, lineEnd - 1);
      let data = at > start ? bytes.subarray(start, at) : undefined;
      at = lineEnd + 1;
      if (line.startsWith("STAT ")) continue;
      if (line.startsWith("VA ")) {
        const end = at + Number.parseInt(line.slice(3), 10);
        if (end + CRLF.length > bytes.length) break;
        data = bytes.subarray(at, end);
        at = end + CRLF.length;
      }
      start = at;
      const caller = this.#callers[this.#answered++];
      if (line.includes("ERROR") || caller === undefined) {
        // After an error, replies may no longer line up with calls.
        this.#answered--;
        this.#socket.destroy(new Error(`it answered ${JSON.stringify(line.slice(0, 100))}`));
        return;
      }
      caller.resolve({ line, data });
    }
    this.#unread = bytes.subarray(start);
    this.#callers.splice(0, this.#answered);
    this.#answered = 0;
  }

  #failAll(cause: string): void {
    for (const caller of this.#callers.splice(0).slice(this.#answered)) caller.reject(new Error(cause));
  }
}
