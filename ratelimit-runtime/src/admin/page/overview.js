
// Draws the charts and the lists, and keeps them up to date.

const POLL_MS = 2000, ROWS = 10;
// The list of bans costs Redis more than the rest.
const BANS_EVERY_MS = 10000;
// In the order of each step of a chart.
const ANSWERS = { allowed: "allowed", refused: "refused", shadow_refused: "in shadow", blocked: "blocked" };

let banList, bansFetched = -Infinity, refreshes = 0;

const sum = values => values.reduce((total, value) => total + value, 0);
const ofLimit = (figures, limit) => Object.hasOwn(figures, limit.name) ? figures[limit.name] : [];
const tallies = counts => Object.entries(ANSWERS).map(([className, word], index) =>
  counts[index] > 0 && [element("span", { className }, `${number(counts[index])} ${word}`), " "]);

// Each column is a list of a class and an amount.
function chart(columns) {
  const peak = Math.max(1, ...columns.map(column => sum(column.map(([, amount]) => amount))));
  const bar = ([className, amount]) => amount > 0 && element("i", { className, style: `height: max(1px, ${100 * amount / peak}%)` });
  return element("div", { className: "chart", ariaHidden: "true" }, columns.map(column => element("div", {}, column.map(bar))));
}

function usageChart(limit) {
  const usage = ofLimit(overview.usage, limit), percents = overview.usage_percents, total = sum(usage);
  if (!total) return;
  const row = (percent, index) => {
    const above = sum(usage.slice(index + 1));
    return { key: percent, cells: [`${percent}%`, `${number(above)} (${+(100 * above / total).toPrecision(2)}%)`] };
  };
  return [
    element("small", {}, "Requests by the percentage of its count that the client had used, in five minutes"),
    chart(usage.map((amount, index) => [[index < percents.length ? "allowed" : "shadow_refused", amount]])),
    element("div", { className: "axis", ariaHidden: "true" }, [...percents, "+"].map(percent => element("span", {}, `${percent}`))),
    element("details", {}, element("summary", {}, "What would a lower count refuse?"),
      table(["Of today’s count", "At most"], percents.map(row).reverse())),
  ];
}

function limitCard(limit) {
  const steps = ofLimit(overview.traffic, limit), kinds = Object.keys(ANSWERS);
  const per = limit.period ? `per ${limit.period}` : limit.window_seconds ? `per ${span(limit.window_seconds)}` : "at once";
  const isOverridden = overview.overrides.some(entry => entry.limit === limit.name);
  return element("article", { key: limit.name },
    element("h3", {}, limit.name),
    element("small", {}, `${number(limit.count)} ${per}, by ${limit.key}`, limit.shadow && " (shadow)", isOverridden && " (overridden)"),
    chart(steps.map(counts => kinds.map((kind, index) => [kind, counts[index]]))),
    element("p", {}, tallies(kinds.map((_, index) => sum(steps.map(counts => counts[index])))),
      element("small", {}, steps.flat().some(Boolean) ? "in two minutes" : "No requests in two minutes")),
    usageChart(limit));
}

function drawLimits(limits) {
  const isStopping = limit => ofLimit(overview.traffic, limit).some(counts => sum(counts.slice(1)));
  const [busy, idle] = [true, false].map(hasTraffic => limits.filter(limit => Object.hasOwn(overview.traffic, limit.name) === hasTraffic));
  busy.sort((one, other) => isStopping(other) - isStopping(one));
  drawList("limits", cards(busy.map(limitCard)), idle.length > 0
    && element("details", {}, element("summary", {}, `${idle.length} without traffic`), cards(idle.map(limitCard))));
}

const NEEDS_NAMES = "To see who it is, add name_clients() to the limiter’s builder.";
const named = (row, remark = "") => [row.client, element("small", {}, row.limit + remark)];

function topRow(top) {
  const isBlocked = overview.blocks.some(({ kind, value }) => kind === top.block?.kind && value === top.block.value);
  const blocking = button("Block", () => top.block && !isBlocked && blockClient(top));
  // It keeps its place, so that the other button does not move under the pointer.
  if (!top.block || isBlocked) blocking.style.visibility = "hidden";
  return { key: top.limit + top.hash, cells: [
    named(top, isBlocked ? " (blocked)" : ""), tallies(Object.keys(ANSWERS).map(kind => top[kind])),
    [button("Look up", () => lookUp(top)), blocking],
  ] };
}

function drawBans() {
  const { bans = [], is_cut_short, error } = banList ?? {};
  const row = ban => ({ key: ban.limit + ban.hash, cells: [
    named(ban), timeLeft(ban), button("Look up", () => lookUp(ban)),
  ] });
  const whenEmpty = error ? `They cannot be listed: ${error.message}.` : overview.names_clients ? "None." : NEEDS_NAMES;
  drawList("bans", table(["Client", "Lasting", ""], bans.slice(0, ROWS).map(row), whenEmpty),
    bans.length > ROWS && element("p", { key: "more" }, `The search finds ${number(bans.length - ROWS)} more.`),
    is_cut_short && element("p", { key: "cut" }, "The list is cut short, since there are too many bans. Search for a whole client to find an older one."));
}

function draw() {
  const limits = [...new Map(overview.limits.map(limit => [limit.name, limit])).values()];
  const choice = forms.override.elements.limit;
  const unlisted = limits.filter(({ name }) => ![...choice.options].some(option => option.value === name));
  choice.append(...unlisted.map(({ name }) => new Option(name, name)));
  if (!forms.override.elements.whom.length) showWhom();

  drawResults();
  drawLimits(limits);
  for (const id of ["most_refused", "busiest"]) {
    drawList(id, table(["Client", "Requests", ""], overview[id].slice(0, ROWS).map(topRow), overview.names_clients ? "Nobody." : NEEDS_NAMES));
  }
  drawBans();
  drawList("overrides", table(["Override", "Lasting", ""], overview.overrides.map(entry => ({
    key: JSON.stringify([entry.limit, entry.client, entry.plan, entry.configured]),
    cells: [
      [entry.limit, element("small", {}, `For ${describeWhom(entry)}: ${describeChange(entry)}`)], timeLeft(entry),
      entry.configured ? "configured" : button("Remove", () => removeOverride(entry)),
    ],
  })), "None."));
  drawList("blocks", table(["Blocked", "Lasting", ""], overview.blocks.map(entry => ({
    key: `${entry.kind} ${entry.value}`,
    cells: [
      [entry.value, element("small", {}, [entry.kind, entry.note].filter(Boolean).join(": "))], timeLeft(entry),
      button("Unblock", () => unblock(entry)),
    ],
  })), "None."));
}

function showHealth(status, trouble) {
  if (byId("health").textContent === status && byId("trouble").textContent === (trouble ?? "")) return;
  Object.assign(byId("health"), { textContent: status, className: trouble ? "bad" : "" });
  Object.assign(byId("trouble"), { textContent: trouble ?? "", hidden: !trouble });
}

function drawHealth() {
  const { status, cause = "it did not answer in time" } = overview.health;
  if (status === "unavailable" || !overview.covers_all_instances) {
    showHealth("Redis is out", `Redis cannot be used (${cause}). Instances do not share their counts, the figures are this instance’s alone, and changes cannot be saved.`);
  } else if (status === "degraded") {
    showHealth("Degraded", `Counts are shared, but ${cause}.`);
  } else {
    showHealth(status === "healthy" ? "Healthy" : "Connecting");
  }
}

// A search asks the app's database, so it is repeated only after a change.
async function refresh(hasChanged) {
  const turn = ++refreshes;
  try {
    const answer = await call("GET", "overview");
    // An earlier request may be answered after a later one.
    if (turn < refreshes && !hasChanged) return;
    overview = answer;
  } catch (error) {
    return keepInPlace(() => showHealth("No answer", `What this page shows is out of date: ${error.message}.`));
  }
  if (overview.names_clients && (hasChanged || performance.now() > bansFetched + BANS_EVERY_MS)) {
    bansFetched = performance.now();
    banList = await call("GET", "bans").catch(error => ({ error }));
  }
  if (hasChanged && searched) await fetchResults();
  keepInPlace(() => {
    drawHealth();
    draw();
  });
}

(async function poll() {
  if (!document.hidden || !overview) await refresh(false);
  setTimeout(poll, POLL_MS);
})();
