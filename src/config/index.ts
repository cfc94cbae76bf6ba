import { createReadStream } from "node:fs";
import { buffer } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { assertNamedIfShared } from "../limiter/ledger-options.js";
import { OptionError, showPlace } from "../options/option-error.js";
import type { Policy } from "../policy/policy.js";
import { readPolicy } from "../policy/read-policy.js";
import { checkShape } from "./check-shape.js";
import { openStore } from "./open-store.js";
import { PolicyDocument, PolicyFileError } from "./policy-document.js";

export { PolicyFileError };

export interface LoadOptions {
  /** Where `${NAME}` is looked up. Default: `process.env`. */
  env?: Record<string, string | undefined>;
}

const MAX_FILE_BYTES = 2 ** 20;

async function readText(file: string): Promise<string> {
  // `end` is inclusive, so this reads one byte too many at most, from a pipe too.
  const bytes = await buffer(createReadStream(file, { end: MAX_FILE_BYTES })).catch((error: Error) => {
    throw new PolicyFileError(file, undefined, `cannot be read. ${error.message}`);
  });
  if (bytes.length > MAX_FILE_BYTES)
    throw new PolicyFileError(file, undefined, "is over 1 MiB, the most for a policy.");
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new PolicyFileError(file, undefined, "is not UTF-8. Save it with that encoding.");
  }
}

/**
 * Reads and checks a policy from a YAML or JSON file. Rejects with the file, the line and the mend.
 *
 * @example
 * app.use(rateLimit(await loadPolicy("headgate.yaml")));
 */
export async function loadPolicy(
  path: string | URL,
  { env = process.env }: LoadOptions = {},
): Promise<Policy> {
  const file = path instanceof URL ? fileURLToPath(path) : path;
  const document = new PolicyDocument(file, await readText(file), env);
  if (document.data === null)
    throw document.errorAt([], "the file is empty. Give it rules, or limits: 100/minute.");
  try {
    const { $schema: _, store: storeSetting, ...settings } = checkShape(document.data);
    const store = await openStore(storeSetting);
    const policy = (store ? { ...settings, store } : settings) as Policy;
    // The app may add its identity in code. If it does not, the middleware says so.
    const identity = { user: () => undefined, tier: () => undefined, ...policy.identity };
    assertNamedIfShared(readPolicy({ ...policy, identity }, false).ledger);
    return policy;
  } catch (error) {
    if (!(error instanceof OptionError)) throw error;
    throw document.errorAt(
      error.place,
      `${error.place.length ? showPlace(error.place) : "the policy"} ${error.problem}`,
    );
  }
}
