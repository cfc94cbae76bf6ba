import type { MonitoredLimiter } from "../engine/observer.js";
import type { BlockCause } from "./list-format.js";

/** A client that is refused just now. To lift the block, give `key`, `by` and `rule` to `unblock`. */
export interface BlockStatus {
  key: string;
  by: string;
  /** `undefined` for an address or a range, which is refused under the whole policy. */
  rule: string | undefined;
  cause: BlockCause;
  remainingMs: number;
  /** In ISO form, on this instance's clock. */
  until: string;
}

export interface BlocksReport {
  limiter: string;
  /** The store is down, so changes made elsewhere since are missing. */
  degraded: boolean;
  /** Addresses first, then those that last longest. */
  blocks: BlockStatus[];
}

/** Leaves out what refuses nobody: the bans of shadow rules, and blocks under limits that the policy no longer has. */
export async function blocksOf(name: string, { engine, rules }: MonitoredLimiter): Promise<BlocksReport> {
  const { fleet, store } = engine;
  await fleet.refresh();
  const enforced = rules().flatMap(({ rule }) => (rule.shadow ? [] : rule));
  const listed = engine.blocks.list();
  const owners = new Map(
    [...new Set(listed.map(({ id }) => id))].map((id) => [id, enforced.find((rule) => rule.keyKindOf(id))]),
  );
  const byClient = new Map<string, BlockStatus>();
  for (const { id, key, cause, until } of listed) {
    const rule = owners.get(id);
    const by = cause === "address" ? "ip" : rule?.keyKindOf(id);
    if (!by) continue;
    const remainingMs = Math.ceil(until - performance.now());
    const block = {
      key,
      by,
      rule: rule?.name,
      cause,
      remainingMs,
      until: new Date(Date.now() + remainingMs).toISOString(),
    };
    byClient.set(JSON.stringify([key, by, rule?.name]), block);
  }
  const blocks = [...byClient.values()].sort(
    (a, b) => Number(!b.rule) - Number(!a.rule) || b.remainingMs - a.remainingMs,
  );
  return { limiter: name, degraded: store.down === true, blocks };
}
