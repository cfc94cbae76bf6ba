// Measures Headgate beside its peers. `npm run bench -- redis` runs only the scenarios whose title has that word.
// `npm run bench -- against COMMIT` measures it beside that commit instead, and takes such words too.
import { cpus } from "node:os";
import { against } from "./against.js";
import { compare } from "./support/compare.js";

const SUITES = [
  "memory",
  "bytes",
  "pauses",
  "redis",
  "prefetch",
  "instructions",
  "quotas",
  "usage",
  "sql",
  "databases",
  "start",
  "size",
  "cas",
  "http",
  "http-instructions",
  "service",
  "accounts",
  "bodies",
  "llm",
  "grpc",
  "fleet",
  "overload",
  "outage",
  "tools",
  "wide",
  "features",
  "calls",
  "client",
];
// Ending by `exit` also ends the servers that it has started.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

const args = process.argv.slice(2);
const hasWords =
  (words) =>
  ({ title }) =>
    words.every((word) => title.toLowerCase().includes(word.toLowerCase()));

console.log(`Node ${process.version}, ${cpus().length} cores of ${cpus()[0].model}`);
if (args[0] === "against") await against(args[1], hasWords(args.slice(2)));
else {
  for (const name of SUITES) {
    const { scenarios } = await import(`./suites/${name}.js`);
    for (const scenario of scenarios.filter(hasWords(args))) await compare(name, scenario);
  }
}
