// Double clicks, colleagues, the keyboard and a phone, against the example app.
const blocks = async () => (await (await fetch(`${url}admin/blocks`)).json()).map(({ value, note }) => [value, note]);
const colleagueBlocks = (value, note) => send("PUT", "admin/blocks", { kind: "range", value, note });
const row = value => page.locator("#blocks tr", { hasText: value });

async function block(value, note = "") {
  await page.fill("#block [name=value]", value);
  await page.fill("#block [name=note]", note);
  await press("#block", "Block");
}

for (const last of [1, 2, 3]) await colleagueBlocks(`192.0.2.${last}`, "old");
await page.goto(`${url}admin`);
await row("192.0.2.1").getByRole("button").dblclick({ delay: 150 });
await shows("Unblocked 192.0.2.1");
assert.deepEqual(await blocks(), [["192.0.2.2", "old"], ["192.0.2.3", "old"]]);

// The row under the pointer stays put, while rows go and the page above it grows.
await row("192.0.2.3").hover();
const place = await row("192.0.2.3").boundingBox();
await send("DELETE", "admin/blocks", { kind: "range", value: "192.0.2.2" });
await colleagueBlocks("192.0.2.3", "new");
await Promise.all(["search", "export"].map(path => fetch(url + path)));
await row("192.0.2.3").getByText("range: new").waitFor();
await page.locator("#busiest td").first().waitFor();
await page.locator("#blocks.held tr.gone", { hasText: "192.0.2.2" }).waitFor();
assert.ok(Math.abs((await row("192.0.2.3").boundingBox()).y - place.y) <= 1);

await block("192.0.2.3/32", "ours");
await shows("Blocked 192.0.2.3/32");
await press("#notice", "Undo");
await shows("Undone.");
assert.deepEqual(await blocks(), [["192.0.2.3", "new"]]);

const cyrillic = "я".repeat(140);
await block("192.0.2.4", cyrillic);
await shows("Blocked 192.0.2.4");
assert.deepEqual((await blocks())[1], ["192.0.2.4", cyrillic]);
await colleagueBlocks("192.0.2.4", "theirs");
await press("#notice", "Undo");
await shows("someone else has set or changed it");
assert.deepEqual((await blocks())[1], ["192.0.2.4", "theirs"]);

await block("0.0.0.0/0");
await shows("may include you");
assert.equal((await blocks()).length, 2);
await page.fill("#override [name=amount]", "1.5");
await press("#override", "Override");
await shows("must be a whole number");

await page.keyboard.press("Escape");
await row("192.0.2.4").getByText("theirs").waitFor();
await row("192.0.2.4").getByRole("button").focus();
await page.waitForTimeout(2500);
await page.keyboard.press("Enter");
await shows("Unblocked 192.0.2.4");
await page.keyboard.press("Tab");
await page.waitForTimeout(300);
await page.keyboard.press("Enter");
await shows("Undone.");
assert.equal((await blocks()).length, 2);
await page.keyboard.press("Escape");
assert.ok(await page.evaluate(() => document.activeElement.closest("#blocks") !== null));

await page.setViewportSize({ width: 375, height: 667 });
await block("192.0.2.5");
await shows("Blocked 192.0.2.5");
const [main, notice] = await Promise.all(["main", "#notice"].map(part => page.locator(part).boundingBox()));
assert.ok(main.y + main.height <= notice.y && notice.y + notice.height <= 667);
const heights = await page.locator("button:visible").evaluateAll(all => all.map(button => button.offsetHeight));
assert.ok(Math.min(...heights) >= 44, heights);
await page.screenshot({ path: "phone.png" });
await finish();
