import type { BlockCause } from "../blocks/list-format.js";
import type { BlockStatus, BlocksReport } from "../blocks/report.js";
import { columns } from "../view/report.js";
import { counted, formatTime, formatWait } from "../view/text.js";
import { type AdminConnection, callAdmin } from "./admin-client.js";
import { print, printJson } from "./output.js";

const CAUSES: Record<BlockCause, string> = {
  ban: "banned",
  code: "blocked by code",
  admin: "blocked by an operator",
  address: "address blocked",
};

function blockRow({ key, by, rule = "whole policy", cause, remainingMs, until }: BlockStatus): string[] {
  return [
    JSON.stringify(key),
    by,
    rule,
    CAUSES[cause],
    formatWait(remainingMs),
    formatTime(Date.parse(until)),
  ];
}

function blockLines({ limiter, degraded, blocks }: BlocksReport): string[] {
  const head = ["Key", "By", "Rule", "Why", "Left", "Until (UTC)"];
  return [
    `${limiter}: ${counted(blocks.length, "block")}`,
    ...(blocks.length > 0 ? columns([head, ...blocks.map(blockRow)]) : []),
    ...(degraded ? ["The store is down, so changes made on other instances since then are missing."] : []),
  ];
}

/** Prints who is blocked or banned now, under each limiter of a running instance. */
export async function blocksCommand(options: AdminConnection & { json?: boolean }): Promise<void> {
  const reports = await callAdmin<BlocksReport[]>(
    options,
    "/api/blocks",
    (answer) => Array.isArray(answer) && answer.every((report) => Array.isArray(report?.blocks)),
  );
  if (options.json) printJson(reports);
  else print(reports.flatMap(blockLines));
}
