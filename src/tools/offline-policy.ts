import { withPolicyFile } from "../config/policy-file.js";
import type { PolicyFile } from "../config/schema.js";

/** Gives `use` a policy file without what reaches outside this process, or follows its load. */
export function withOfflinePolicy<T>(path: string, use: (file: PolicyFile) => T | Promise<T>): Promise<T> {
  return withPolicyFile(path, { without: ["store", "jwt", "alerts", "adaptive"] }, use);
}
