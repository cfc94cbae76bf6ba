// What one would write to replay a log by hand: readline, a regular expression and rate-limiter-flexible.
// It takes the lines as they come, on the wall clock, and so has less to do than a replay.
import { createReadStream } from "node:fs";
import { createInterface } from "node:readline";
import { RateLimiterMemory } from "rate-limiter-flexible";

const LINE = /^(\S+) \S+ \S+ \[([^\]]+)\] "(\S+) (\S+)[^"]*" (\d{3})/;
const limiter = new RateLimiterMemory({ points: 100, duration: 60 });
let requests = 0;
let denied = 0;
for await (const line of createInterface({ input: createReadStream(process.argv[2]), crlfDelay: Infinity })) {
  const client = LINE.exec(line)?.[1];
  if (!client) continue;
  requests++;
  try {
    await limiter.consume(client);
  } catch {
    denied++;
  }
}
console.log(JSON.stringify({ requests, denied }));
