import { chromium } from "playwright-core";

const [executablePath, url] = process.argv.slice(1);
const args = ["--disable-background-networking", "--disable-component-update", "--disable-quic"];
const browser = await chromium.launch({ executablePath, args });
const page = await browser.newPage({ viewport: { width: 1050, height: 820 } });
const seen = { errors: [] };
page.on("pageerror", error => seen.errors.push(error.message));
page.on("request", request => request.url().startsWith(url) || seen.errors.push(request.url()));

await page.goto(url);
await page.click("#edge");
await page.waitForFunction(() =>
  [...document.querySelectorAll("section b")].reduce((sum, b) => sum + Number(b.textContent), 0) === 3 * 21);
for (const name of ["sliding", "fixed", "token_bucket"]) {
  const counts = (await page.locator(`#${name} b`).allTextContents()).map(Number);
  seen[name] = { counts, headers: await page.textContent(`#${name} pre`) };
}
await page.screenshot({ path: "timeline.png" });
await browser.close();
console.log(JSON.stringify(seen));
