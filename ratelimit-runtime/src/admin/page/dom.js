"use strict";
// Builds elements, and brings the page up to date without moving what the operator is pointing at.

const HOUR = 3600;
const byId = id => document.getElementById(id);
const number = value => value.toLocaleString("en");
const timeLeft = entry => entry.expires_in == null ? "until removed" : `${span(entry.expires_in)} left`;

function span(seconds) {
  const units = [["d", 24 * HOUR], ["h", HOUR], ["min", 60], ["s", 1]];
  const [unit, size] = units.find(([, size]) => seconds >= 2 * size || seconds === size) ?? ["s", 1];
  return `${+(seconds / size).toFixed(1)} ${unit}`;
}

// Children that are strings become text, never markup. Those that are false or empty are left out.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

// The second click of a double click does nothing, and nor does a button whose row is gone.
function button(text, act) {
  const onclick = event => event.detail > 1 || event.target.ariaDisabled === "true" || act();
  return element("button", { type: "button", onclick, key: text }, text);
}

function table(headings, rows, whenEmpty) {
  if (!rows.length) return element("p", { className: "empty" }, whenEmpty);
  const line = ({ key, cells }) => element("tr", { key }, cells.map(cell => element("td", {}, cell)));
  return element("table", {},
    element("thead", {}, element("tr", {}, headings.map(heading => element("th", {}, heading)))),
    element("tbody", { hasRows: true }, rows.map(line)));
}

const cards = articles => element("div", { className: "cards", hasRows: true }, articles);

// Makes the children of `node` like `wanted`, and keeps those that match, with their focus and their state.
// While a list is held, its rows keep their places and heights, and one that is gone is greyed out.
function patch(node, wanted, isHeld) {
  const unmatched = [...node.childNodes];
  const isLike = fresh => old => old.nodeName === fresh.nodeName && old.key === fresh.key;
  const children = wanted.map(fresh => {
    const index = unmatched.findIndex(isLike(fresh));
    return index < 0 ? fresh : update(unmatched.splice(index, 1)[0], fresh, isHeld);
  });
  if (isHeld && node.hasRows) {
    for (const gone of unmatched) {
      gone.classList.add("gone");
      gone.querySelectorAll("button").forEach(act => act.ariaDisabled = "true");
    }
    node.append(...children.filter(child => !child.isConnected));
    return;
  }
  unmatched.forEach(old => old.remove());
  children.forEach((child, index) => node.childNodes[index] === child || node.insertBefore(child, node.childNodes[index]));
}

function update(old, fresh, isHeld) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  const height = isHeld && old.parentNode.hasRows && old.getBoundingClientRect().height;
  Object.assign(old, { className: fresh.className, title: fresh.title, onclick: fresh.onclick, ariaDisabled: null });
  old.style.cssText = fresh.style.cssText;
  if (height) old.style[old.tagName === "TR" ? "height" : "minHeight"] = `${height}px`;
  patch(old, [...fresh.childNodes], isHeld);
  return old;
}

// A finger cannot hover, so a touch holds a list for a while.
const TOUCH_HOLDS_MS = 5000;
let touch = {};
addEventListener("touchstart", event => touch = { list: event.target.closest(".list"), until: performance.now() + TOUCH_HOLDS_MS });

const isInUse = list => list.querySelector(":focus-visible")
  || list.matches(":hover") && matchMedia("(hover: hover)").matches
  || touch.list === list && performance.now() < touch.until;

function drawList(id, ...children) {
  const list = byId(id), isHeld = Boolean(isInUse(list) && list.querySelector("td, article"));
  list.classList.toggle("held", isHeld);
  const wanted = children.flat().filter(Boolean);
  // A list that has become empty keeps its table for as long as it is held.
  if (isHeld && list.querySelector(":scope > table") && wanted[0]?.className === "empty") {
    patch(list.querySelector("tbody"), [], true);
  } else {
    patch(list, wanted, isHeld);
  }
}

// Runs `draw`, and then scrolls by as much as that has moved the row under the pointer or the focus.
function keepInPlace(draw) {
  const main = document.querySelector("main"), top = main.firstElementChild;
  const anchor = main.querySelector(".list :is(tr, article):hover") ?? main.querySelector(":focus-visible");
  const before = anchor?.getBoundingClientRect().top;
  top.style.marginTop = main.style.paddingBottom = "";
  draw();
  if (!anchor?.isConnected) return;
  const moved = () => Math.round(anchor.getBoundingClientRect().top - before);
  main.scrollTop += moved();
  // At either end of the page, there may be no room to scroll.
  if (moved() < 0) top.style.marginTop = `${-moved()}px`;
  if (moved() > 0) {
    main.style.paddingBottom = "100vh";
    main.scrollTop += moved();
  }
}
