import type { IncomingMessage } from "node:http";

export function headerOf(request: { headers: IncomingMessage["headers"] }, name: string): string | undefined {
  const value = request.headers[name];
  if (typeof value === "string") return value;
  return Array.isArray(value) ? value.join(", ") : undefined;
}

/** Whether the client hung up, so that no answer can reach it. */
export function hasLeft({ socket }: IncomingMessage): boolean {
  return socket?.destroyed === true || socket?.writableEnded === true;
}
