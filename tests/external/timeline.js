const marks = count => page.waitForFunction(count =>
  [...document.querySelectorAll("section b")].reduce((sum, b) => sum + Number(b.textContent), 0) === count, count);

await page.goto(url);
// The scenario must come out the same after other traffic.
await page.click("#burst");
await marks(3 * 14);
await page.click("#edge");
await marks(3 * 21);
for (const name of ["sliding", "fixed", "token_bucket"]) {
  const counts = (await page.locator(`#${name} b:not(.failed)`).allTextContents()).map(Number);
  seen[name] = { counts, headers: await page.textContent(`#${name} pre`) };
}
await screenshots("timeline");

// A request that is never answered, and then the app returns.
await page.route("**/demo/**", () => {});
await page.click("#steady");
await page.getByText("The app is not answering.").waitFor();
seen.hasFailedMark = await page.evaluate(() => lanes.some(lane => lane.marks.some(mark => mark.kind === "failed")));
await page.unroute("**/demo/**");
await page.waitForTimeout(2500);
await page.getByText("The app is not answering.").waitFor({ state: "detached", timeout: 3000 });

// Slow answers.
await page.route("**/demo/**", route => setTimeout(() => route.continue(), 100));
await page.evaluate(() => startAfresh());
await page.click("#burst");
await page.waitForFunction(() => lanes[0].marks.some(mark => mark.height === 13));
seen.burstSpan = await page.evaluate(() => lanes[0].marks.at(-1).at - lanes[0].marks.at(-14).at);
await finish();
