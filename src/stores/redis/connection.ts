/** Sends script calls through one of the client libraries. Replies are bytes. */
export interface Connection {
  /** Sends EVALSHA with the script's hash, or EVAL with its text. */
  run(command: "evalsha" | "eval", script: string, keys: string[], input: string): Promise<Buffer>;
  /** Says whether any work is under way, so that an idle connection does not keep the process alive. */
  setBusy(busy: boolean): void;
  close(): void;
}
