#!/usr/bin/env node
import { createRequire } from "node:module";
import { Command, Option } from "commander";
import { printable } from "../view/text.js";
import { durationMs, origin, port } from "./arguments.js";

// Each command's code is loaded only when it runs.

const { version } = createRequire(import.meta.url)("../../package.json");
const program = new Command("headgate")
  .description("A rate limiter for any HTTP API, and tools for choosing its limits.")
  .version(version)
  .showHelpAfterError("(--help shows the usage)");

const secret = (flags: string, description: string, variable: string): Option =>
  new Option(flags, description).env(variable);

program
  .command("serve")
  .description("run the limiter: as a reverse proxy, or for gateways and programs to ask")
  .requiredOption("--policy <file>", "the policy, in YAML or JSON; reloaded when it changes")
  .requiredOption("--port <n>", "the port to listen on; 0 takes a free one", port)
  .option("--host <host>", "the address to listen on (default: all for a proxy, else 127.0.0.1)")
  .option("--upstream <url>", "proxy to this server", origin)
  .addOption(
    secret("--check-token <token>", "for /v1/check; off loopback, one is made", "HEADGATE_CHECK_TOKEN"),
  )
  .option("--admin-port <n>", "serve the dashboard, /metrics and the admin API here", port)
  .option("--admin-host <host>", "the address for that (default: 127.0.0.1)")
  .addOption(
    secret("--admin-token <token>", "for the admin API; without it, one is made", "HEADGATE_ADMIN_TOKEN"),
  )
  .addOption(
    new Option("--drain <duration>", "how long requests may go on after SIGTERM")
      .argParser(durationMs(3_600_000, 0))
      .default(25_000, "25s"),
  )
  .action(async (options) => (await import("./serve.js")).serve(options));

program
  .command("validate")
  .description("check a policy file")
  .argument("<file>")
  .action(async (file) => (await import("./validate.js")).validate(file));

program
  .command("explain")
  .description("say which rules a request falls under, and why")
  .requiredOption("--policy <file>")
  .option("--ip <address>", "the client's address")
  .option("--tier <name>", "the client's tier")
  .option("--json", "print JSON")
  .argument("<method>")
  .argument("<path>")
  .action(async (method, path, options) =>
    (await import("./explain.js")).explainCommand(method, path, options),
  );

// A reader such as `head` may leave early, and a service outlives the reader of its log.
process.stdout.on("error", () => {});

try {
  await program.parseAsync();
} catch (error) {
  const lines = (error as Error).message.replace(/^(headgate: )?/, "headgate: ").split("\n");
  console.error(lines.map(printable).join("\n"));
  process.exitCode = 1;
}
