// Tickets, against the example app. It leaves `readme.png`, which is docs/admin.png.
const searchAs = key => fetch(`${url}search`, { headers: key ? { "X-API-Key": key } : {} });
const login = async (email, password) => (await send("POST", "login", { email, password })).status;
const card = title => page.locator("#found article", { hasText: title });

for (let n = 0; n < 6; n++) await login("demo@example.com", "wrong");
for (let second = 0; second < 20; second++) {
  await searchAs("pro-key");
  for (let n = 0; n < 4 + second / 2; n++) await searchAs("demo-key");
  if (second === 12) await send("PUT", "admin/blocks", { kind: "range", value: "127.0.0.1", note: "By mistake" });
  if (second === 12) for (let n = 0; n < 25; n++) await searchAs();
  if (second === 12) await send("DELETE", "admin/blocks", { kind: "range", value: "127.0.0.1" });
  await page.waitForTimeout(700);
}
await page.goto(`${url}admin/`);
await shows("Healthy");
assert.match(await page.locator("#limits article", { hasText: "search-trial" }).innerText(), /\d+ in shadow 25 blocked/);
assert.match(await page.innerText("#most_refused"), /in shadow/);

await search("Demo <Demo@Example.com>");
await shows("The caller demo-account, of the tenant reading-club, on the plan free.");
assert.match(await card("search: demo-account").innerText(), /Refused for .*100 of 100 used, on the plan free/s);
assert.match(await card("search-monthly: reading-club").innerText(), /Allowed, with 900 left.*by its own quota/s);
assert.match(await card("login: 127.0.0.1 + #").innerText(), /Banned for 1[45]/);
await screenshots("support");
await page.screenshot({ path: "readme.png", clip: { x: 0, y: 0, width: 1200, height: 1080 } });

// By a row's name, as it is copied from a list.
await search((await page.innerText("#bans td")).split("\n")[0]);
await card("search: demo-account").waitFor({ state: "detached" });
await press("#found", "Reset and lift the ban");
await shows("Cleared the usage and any ban");
seen.login = await login("demo@example.com", "demo");
await page.locator("#bans", { hasText: "None." }).waitFor();

await search("pro-account");
await card("search: pro-account").getByText("20 of 600 used, on the plan pro").waitFor();
await send("PUT", "admin/blocks", { kind: "range", value: "203.0.113.0/24", note: "Scraping", expires_in: 900 });
await search("203.0.113.9:51234");
await shows("The range 203.0.113.0/24 is blocked: Scraping (15 min left)");
assert.doesNotMatch(await page.innerText("#found"), /Allowed/);

const limit = page.locator("#limits article", { hasText: "search-monthly" });
await limit.getByText("What would a lower count refuse?").click();
assert.match(await limit.locator("tr", { hasText: /^5%/ }).innerText(), /50 \(42%\)/);
await finish();
