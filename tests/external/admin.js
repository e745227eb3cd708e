// The app believes this header.
const status = async (address, path = "search") =>
  (await fetch(url + path, { headers: { "X-Forwarded-For": address } })).status;
const MARKUP = "<img src=x onerror=alert(1)>";

for (let second = 0; second < 8; second++) {
  for (let n = 0; n < 6 + 5 * second; n++) await status("203.0.113.9");
  for (let n = 0; n < 12; n++) await status(`198.51.100.${n % (2 + second % 4)}`);
  await status(`198.51.100.${second % 3}`, "checkout");
  await page.waitForTimeout(900);
}
await page.goto(`${url}ops/limits`);
await shows("Healthy");
await shows("203.0.113.9");

await press("#most_refused", "Block");
await shows("Blocked 203.0.113.9");
seen.blocked = await status("203.0.113.9");
await press("#notice", "Undo");
await shows("Undone.");
seen.unblocked = await status("203.0.113.9");

await press("#most_refused", "Look up");
await shows("Refused for");
await press("#found", "Override");
for (const count of ["0", "500"]) {
  await page.fill("#override [name=amount]", count);
  await press("#override", "Override");
  await shows(`For 203.0.113.9: a count of ${count}`);
}
await press("#notice", "Undo");
await shows("For 203.0.113.9: a count of 0");
await press("#found", "Reset");
await shows("0 of 0 used");
seen.overridden = await status("203.0.113.9");

// A picked client is not on offer under another limit.
await page.selectOption("#override [name=limit]", "checkout");
assert.equal(await page.inputValue("#override [name=whom]"), "typed");

await page.fill("#block [name=value]", "192.0.2.0/24");
await page.fill("#block [name=note]", "Credential stuffing");
await press("#block", "Block");
await shows("range: Credential stuffing");
await press("#notice", "Close");
await screenshots("admin");

await page.fill("#block [name=value]", "nonsense");
await press("#block", "Block");
await shows("This was not saved: a block needs an address");
for (let n = 0; n < 3; n++) await fetch(`${url}tags?tag=${encodeURIComponent(MARKUP)}`);
await page.mouse.move(0, 0);
await shows(MARKUP);
seen.images = await page.locator("img").count();

await fetch(`${url}stop-redis`);
await shows("Redis is out");
await press("#blocks", "Unblock");
await shows("This was not saved: the store cannot be reached");
await screenshots("admin-outage");
await finish();
