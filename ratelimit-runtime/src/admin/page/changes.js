
// Sends changes. Each says which version of an entry it is meant for, so it cannot undo a colleague's work.

const TIMEOUT_MS = 15000;
const LASTING = { "An hour": HOUR, "15 minutes": 900, "A day": 24 * HOUR, "Until removed": "" };
const base = location.origin + location.pathname.replace(/\/$/, "");
const forms = document.forms;

// The app's last answer to `GET overview`.
let overview;
let isChanging = false;
// Where the focus goes when the notice closes.
let returnTo;
// The client of the override form, if it was picked from the results of a search.
let picked;

async function call(method, path, body) {
  const headers = body ? { "Content-Type": "application/json" } : {};
  const options = { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(TIMEOUT_MS) };
  const response = await fetch(`${base}/${path}`, options).catch(() => {
    throw Object.assign(new Error("the app did not answer"), { isUncertain: true });
  });
  const text = await response.text();
  const json = response.headers.get("Content-Type")?.includes("json") && JSON.parse(text);
  if (response.ok && !response.redirected && (json || !text)) return json || {};
  const message = response.ok ? "you may have been signed out" : json ? json.detail : text.slice(0, 300) || response.status;
  throw Object.assign(new Error(message), { version: json?.version });
}

// The focus moves here, so that Undo is the next stop of the Tab key.
function tell(text, isSaved, offer) {
  const notice = byId("notice");
  if (!notice.contains(document.activeElement)) returnTo = [document.activeElement, document.activeElement.closest(".list")];
  const close = button("Close", () => {
    notice.hidden = true;
    const [control, list] = returnTo;
    if (list) list.tabIndex = -1;
    (control.isConnected ? control : list)?.focus({ preventScroll: true });
  });
  notice.replaceChildren(element("span", {}, text), ...offer ? [offer, close] : [close]);
  notice.className = isSaved ? "saved" : "";
  notice.hidden = false;
  notice.onkeydown = event => void (event.key === "Escape" && close.click());
  notice.focus();
}

// `send` makes the change, and may give a function that undoes it.
async function change(done, send) {
  if (isChanging) return;
  isChanging = true;
  try {
    const undo = await send();
    tell(done, true, undo && button("Undo", () => change("Undone.", undo)));
  } catch (error) {
    tell(`${error.isUncertain ? "This may not have been saved" : "This was not saved"}: ${error.message}.`, false);
  }
  await refresh(true);
  isChanging = false;
}

const ask = (question, answer, act) => tell(question, false, button(answer, act));

// How to name an entry of the overview in a request, and all that it says.
const ENTRIES = {
  blocks: {
    subject: ({ kind, value }) => ({ kind, value }),
    settings: ({ note, expires_in }) => ({ note, expires_in }),
  },
  overrides: {
    subject: ({ limit, plan, client, client_name }) => ({ limit, plan, client: client && { hash: client, name: client_name } }),
    settings: ({ count, scale, mode, expires_in }) => ({ count, scale, mode, expires_in }),
  },
};

function restore(path, entry, if_version) {
  const { subject, settings } = ENTRIES[path];
  return call("PUT", path, { ...subject(entry), ...settings(entry), if_version });
}

// It replaces an entry only if that is among those that the operator was `shown`.
const save = (path, subject, settings, shown, done) => change(done, async () => {
  const put = if_version => call("PUT", path, { ...subject, ...settings, if_version });
  let replaced;
  const { version } = await put(null).catch(error => {
    replaced = shown.find(entry => entry.version === error.version);
    if (!replaced) throw error;
    return put(replaced.version);
  });
  return async () => {
    await (replaced ? restore(path, replaced, version) : call("DELETE", path, { ...subject, if_version: version }));
  };
});

const remove = (path, entry, done) => change(done, async () => {
  await call("DELETE", path, { ...ENTRIES[path].subject(entry), if_version: entry.version });
  return async () => void await restore(path, entry, null);
});

const unblock = entry => remove("blocks", entry, `Unblocked ${entry.value}.`);
const removeOverride = entry => remove("overrides", entry, `Removed the override of ${entry.limit}.`);

function block(subject, settings, shown, name = subject.value) {
  const lasting = settings.expires_in ? ` for ${span(settings.expires_in)}` : "";
  const act = () => save("blocks", subject, settings, shown, `Blocked ${name}${lasting}.`);
  if (subject.kind !== "range" || !isWide(subject.value)) return act();
  ask(`${subject.value} is a large part of the internet, and may include you.`, "Block it anyway", act);
}

// Wider than a /16 of IPv4 or a /32 of IPv6. An IPv6 prefix of 96 or more may stand for one of IPv4.
function isWide(range) {
  const prefix = Number(range.split("/")[1] ?? Infinity);
  return range.includes(":") ? prefix < 32 || prefix >= 96 && prefix < 112 : prefix < 16;
}

const blockClient = row => block(row.block, { note: `Seen in ${row.limit}`, expires_in: HOUR }, [],
  row.block.kind === "counter" ? `${row.client} in ${row.limit}` : undefined);

const reset = ({ limit, client, hash }) => change(`Cleared the usage and any ban of ${client} in ${limit}. This cannot be undone.`,
  async () => void await call("POST", "reset", { limit, client: { hash } }));

const unban = ({ limit, client, hash }) => change(`Lifted the ban of ${client} in ${limit}.`,
  async () => void await call("POST", "unban", { limit, client: { hash } }));

forms.block.onsubmit = event => {
  event.preventDefault();
  const { kind, value, note, expires_in } = Object.fromEntries(new FormData(forms.block));
  block({ kind, value: value.trim() }, { note: note.trim() || null, expires_in: Number(expires_in) || null }, overview?.blocks ?? []);
};

forms.override.onsubmit = event => {
  event.preventDefault();
  const { limit, whom, client, change, amount, expires_in } = forms.override.elements;
  const [kind, plan] = whom.value.split(/:(.*)/);
  const typed = client.value.trim().split(/\s+\+\s+/);
  const subject = { limit: limit.value, plan, client: { typed, picked: picked && { hash: picked.hash, name: picked.client } }[kind] };
  const setting = amount.disabled ? { mode: change.value } : { [change.value]: Number(amount.value) };
  const act = () => save("overrides", subject, { ...setting, expires_in: Number(expires_in.value) || null },
    overview.overrides, `Saved the override of ${subject.limit}.`);
  if (kind === "everyone" && setting.count === 0) ask(`A count of 0 refuses everyone in ${subject.limit}.`, "Save it anyway", act);
  else act();
};

// A picked client is on offer only under its own limit, since its hash may name nobody in another.
function showWhom() {
  const { limit, whom } = forms.override.elements;
  const plans = overview.limits.find(known => known.name === limit.value)?.plans ?? [];
  const hadPicked = whom.value === "picked";
  whom.replaceChildren(new Option("Everyone", "everyone"), new Option("One client", "typed"),
    ...plans.map(name => new Option(`The plan ${name}`, `plan:${name}`)));
  if (picked?.limit === limit.value) whom.append(new Option(picked.client, "picked", true, true));
  else if (hadPicked) whom.value = "typed";
  showFields();
}

function showFields() {
  const { whom, client, change, amount } = forms.override.elements;
  client.required = whom.value === "typed";
  client.parentElement.hidden = !client.required;
  amount.disabled = amount.parentElement.hidden = !["count", "scale"].includes(change.value);
}

function overrideClient(row) {
  const { limit, change } = forms.override.elements;
  picked = row.client === "everyone" ? null : row;
  limit.value = row.limit;
  showWhom();
  change.focus();
}

forms.override.elements.limit.onchange = showWhom;
forms.override.onchange = showFields;
for (const select of document.getElementsByName("expires_in")) {
  select.append(...Object.entries(LASTING).map(([text, seconds]) => new Option(text, seconds)));
}
