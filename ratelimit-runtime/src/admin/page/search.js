
// Shows how one client stands under every limit.

const VERDICTS = {
  blocked: () => "Blocked",
  denied: () => "Blocked by the app’s denylist",
  banned: row => `Banned for ${span(row.banned_for)}`,
  refused: row => row.retry_after ? `Refused for ${span(row.retry_after)}` : "Refused",
  shadow_refused: () => "Allowed, but only because the limit is a shadow",
  unknown: () => "No verdict",
  allowed: row => `Allowed, with ${number(row.remaining)} left`,
  not_limited: row => row.mode === "off" ? "Not limited, since the limit is off" : "Not limited",
};

// The last search, and the app's answer to it.
let searched, found;

async function fetchResults() {
  const text = searched;
  const answer = await call("POST", "search", { text }).catch(error => ({ error }));
  if (text === searched) found = { ...answer, time: new Date().toLocaleTimeString("en") };
}

async function search(text) {
  forms.search.elements.text.value = searched = text;
  await fetchResults();
  byId("found").replaceChildren();
  drawResults();
}

async function lookUp(row) {
  await search(row.client);
  byId("found").focus({ preventScroll: true });
  forms.search.scrollIntoView();
}

forms.search.onsubmit = event => {
  event.preventDefault();
  search(forms.search.elements.text.value);
};

const describeChange = entry => [
  entry.count != null && `a count of ${number(entry.count)}`, entry.scale && `${entry.scale} times the count`, entry.mode,
].filter(Boolean).join(", ");

const describeWhom = entry => entry.client ? entry.client_name ?? `the client #${entry.client.slice(0, 8)}`
  : entry.plan ? `the plan ${entry.plan}` : "everyone";

const blockLine = entry => element("p", { key: entry.version },
  element("b", { className: "blocked" }, `The ${entry.kind} ${entry.value} is blocked`),
  `${entry.note ? `: ${entry.note}` : ""} (${timeLeft(entry)}) `, button("Unblock", () => unblock(entry)));

function standing(row) {
  const terms = row.has_quota ? ", by its own quota" : row.plan ? `, on the plan ${row.plan}` : "";
  const isShownAbove = entry => found.blocks.some(other => other.version === entry.version);
  return element("article", { key: row.limit + row.hash },
    element("h3", {}, `${row.limit}: ${row.client}`),
    element("p", {}, element("b", { className: row.verdict }, VERDICTS[row.verdict](row))),
    element("p", {}, `${number(row.used)}${row.count == null ? "" : ` of ${number(row.count)}`} used${terms}.`,
      row.verdict === "allowed" && row.highest_cost > row.remaining && ` A request that costs ${number(row.highest_cost)} is refused.`,
      row.unknown && ` The count is not shown: ${row.unknown}.`,
      row.banned_for && row.verdict !== "banned" && ` It also has a ban for ${span(row.banned_for)}.`),
    row.blocks.filter(entry => !isShownAbove(entry)).map(blockLine),
    row.overrides.map(entry => element("p", { key: entry.version },
      `Overridden for ${describeWhom(entry)}: ${describeChange(entry)} (${timeLeft(entry)}) `,
      entry.client && !entry.configured && button("Remove", () => removeOverride(entry)))),
    element("div", { className: "acts" },
      // A client that is still at its count would only be banned again.
      row.banned_for && (row.count == null || row.used < row.count) && button("Lift the ban", () => unban(row)),
      row.used > 0 && button(row.banned_for ? "Reset and lift the ban" : "Reset", () => reset(row)),
      button("Override", () => overrideClient(row)),
      row.block && !row.blocks.length && button("Block", () => blockClient(row))));
}

function drawResults() {
  if (!found) return;
  const line = (text, key) => text && element("p", { key }, text);
  if (found.error) return drawList("found", line(`The search failed: ${found.error.message}.`));
  const isTelling = row => row.has_traces || !["unknown", "allowed", "not_limited"].includes(row.verdict);
  const [telling, quiet] = [found.rows.filter(isTelling), found.rows.filter(row => !isTelling(row))];
  const describeCaller = ({ id, tenant, plan }) => [
    id && `${found.was_api_key ? "That is an API key of the" : "The"} caller ${id}`,
    tenant && `${id ? "of the" : "The"} tenant ${tenant}`,
    plan && `on the plan ${plan}`,
  ].filter(Boolean).join(", ") + ".";
  const others = found.other_limits.map(limit => `${limit.name} (by ${limit.key})`).join(", ");
  drawList("found",
    element("small", {}, `As of ${found.time}`),
    found.callers.map(caller => line(describeCaller(caller), caller.id)),
    line(found.has_failed_lookup && "The app gave no answer when it was asked who that is.", "lookup"),
    found.blocks.map(blockLine),
    line(!telling.length && "No limit that was searched has counted anything for it.", "nothing"),
    cards(telling.map(standing)),
    quiet.length > 0 && element("details", { key: "quiet" },
      element("summary", {}, `Nothing used in ${quiet.length} more`), cards(quiet.map(standing))),
    others && element("details", { key: "others" },
      element("summary", {}, `${found.other_limits.length} not searched, since they need another value`),
      element("p", {}, `Search for the address or id too, or for two values as “a + b”: ${others}.`)),
    line(found.is_cut_short && "There are too many bans or clients to list, so some of its pairs may be missing.", "cut"),
    line(!overview?.names_clients && "To find a pair by one half, add name_clients() to the limiter’s builder.", "names"));
}
