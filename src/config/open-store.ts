import { OptionError } from "../options/option-error.js";
import type { Store } from "../stores/store.js";
import type { PolicyFile } from "./schema.js";

/** Makes the store that a file names. It connects only once a middleware uses it. */
export async function openStore(setting: PolicyFile["store"]): Promise<Store | undefined> {
  if (setting === undefined || (typeof setting === "string" && /^(memory(:\/\/)?)?$/i.test(setting.trim()))) {
    return undefined;
  }
  const options = typeof setting === "string" ? { url: setting } : setting;
  const { redisStore } = await import("../stores/redis/index.js");
  try {
    return redisStore(options as { url: string });
  } catch (error) {
    if (!(error instanceof OptionError)) throw error;
    throw new OptionError(typeof setting === "string" ? ["store"] : ["store", ...error.place], error.problem);
  }
}
