import { chromium } from "playwright-core";
import { isInstalled, pathOf } from "./programs.js";

export const hasChromium = isInstalled("chromium");

/** Opens a page in headless Chromium. `problems` gathers its errors, and `requested` the URLs that it asks for. */
export async function openPage(onDone, options = {}) {
  const browser = await chromium.launch({ executablePath: pathOf("chromium"), args: ["--disable-quic"] });
  onDone(() => browser.close());
  const page = await browser.newPage(options);
  const problems = [];
  const requested = [];
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
  page.on("request", (request) => requested.push(request.url()));
  return { page, problems, requested };
}

/** Whether the page would have to be scrolled sideways. */
export const overflows = (page) => page.evaluate(() => document.documentElement.scrollWidth > innerWidth);
