// Goes before the script of each page.
import assert from "node:assert/strict";
import { chromium } from "playwright-core";

const [executablePath, url] = process.argv.slice(1);
const args = ["--disable-background-networking", "--disable-component-update", "--disable-quic"];
const browser = await chromium.launch({ executablePath, args });
const page = await browser.newPage({ viewport: { width: 1200, height: 900 } });
const seen = { errors: [] };
page.on("pageerror", error => seen.errors.push(error.message));
page.on("dialog", dialog => seen.errors.push(`a dialog: ${dialog.message()}`));
page.on("request", request => request.url().startsWith(url) || seen.errors.push(request.url()));

const shows = text => page.getByText(text).first().waitFor({ timeout: 15000 });
const press = (within, name) => page.locator(within).getByRole("button", { name, exact: true }).first().click();
const send = (method, path, body) =>
  fetch(url + path, { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

async function search(text) {
  await page.fill("#search input", text);
  await press("#search", "Search");
}

async function screenshots(name) {
  for (const [size, width] of [["narrow", 375], ["wide", 1200]]) {
    await page.setViewportSize({ width, height: 1400 });
    await page.waitForTimeout(100);
    await page.screenshot({ path: `${name}-${size}.png`, fullPage: true });
    if (await page.evaluate(() => [...document.querySelectorAll("html, main")].some(node => node.scrollWidth > innerWidth))) seen.errors.push(`${name} overflows when ${size}`);
  }
}

async function finish() {
  await browser.close();
  console.log(JSON.stringify(seen));
}
