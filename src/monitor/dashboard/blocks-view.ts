import type { BlockCause } from "../../blocks/list-format.js";
import type { BlocksReport } from "../../blocks/report.js";
import { html, type Markup } from "../../view/html.js";
import { card, table } from "../../view/parts.js";
import { formatMoment, formatNumber, formatWait } from "../../view/text.js";
import { clientLink, liftButton } from "./client.js";

const MAX_ROWS = 50;

const CAUSES: Record<BlockCause, string> = {
  address: "By an operator",
  admin: "By an operator",
  code: "By the app",
  ban: "Banned",
};

export function blocksCard({ limiter, degraded, blocks }: BlocksReport): Markup {
  const rows = blocks
    .slice(0, MAX_ROWS)
    .map((block) => [
      clientLink({ limiter, ...block }),
      html`${CAUSES[block.cause]} <span class="note line">${block.rule === undefined ? "whole policy" : `rule ${block.rule}`}</span>`,
      html`${formatMoment(Date.parse(block.until))} <span class="note line">in ${formatWait(block.remainingMs)}</span>`,
      liftButton({ limiter, ...block }),
    ]);
  return card(
    html`Blocks and bans <span class="note">${blocks.length > 0 && `${formatNumber(blocks.length)} in force`}</span>`,
    degraded &&
      html`<p class="warning">The store is down, so changes made on other instances are missing.</p>`,
    blocks.length > MAX_ROWS &&
      html`<p class="warning">Only ${MAX_ROWS} of ${formatNumber(blocks.length)} are shown: addresses first, then the longest. Inspect a client to find its block.</p>`,
    html`<div class="bounded actions">${table(["Client", "Why", "Until", ""], rows, "None just now.")}</div>`,
  );
}
