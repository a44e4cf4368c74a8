// Live updates, forms that keep what was typed, and keys. Every page also works without this.
"use strict";

const SHORTEST_WAIT = 2000;
const REST = 50; // a page that took 100 ms is asked for every 5 s
const FULL_PAGE = 50;

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

let paused = false;
let timer;
let refreshes = 0;
let toastTimer;

function toast(message, failed = false) {
  const box = one("#toast");
  box.textContent = message && message[0].toUpperCase() + message.slice(1);
  box.className = failed ? "failed" : "";
  clearTimeout(toastTimer);
  if (message && !failed) toastTimer = setTimeout(() => toast(""), 5000);
}

// Live updates

// Changes `old` in place, so that focus, scrolling, typed text and opened details stay.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "disabled" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

// A node with a key is never reused for another, so a button cannot come to mean a different job.
function morphChildren(old, fresh) {
  const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const spare = new Map();
  for (const node of old.childNodes) {
    if (!spare.has(kindOf(node))) spare.set(kindOf(node), []);
    spare.get(kindOf(node)).push(node);
  }
  const pairs = [...fresh.childNodes].map((node) => [spare.get(kindOf(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept?.nodeType === Node.ELEMENT_NODE) while (next !== kept && next?.nodeType === Node.TEXT_NODE) next = next.nextSibling;
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
    if (kept) morph(kept, node);
  }
}

async function fetchPage(address) {
  const response = await fetch(address, { redirect: "error", signal: AbortSignal.timeout(20000) });
  if (!response.ok) throw Object.assign(new Error(response.statusText), { status: response.status });
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

function showLiveState(state) {
  one("#live").textContent = one("#live").dataset.state = state;
}

// Rows must not move under the pointer, nor text while it is being copied.
function isInUse() {
  const pointing = matchMedia("(hover: hover)").matches && one("[data-steady] :is(a, button, input):hover");
  return pointing || one("[name=ids]:checked, dialog[open], input[list]:focus") || !getSelection().isCollapsed;
}

async function refresh(forced = false) {
  const [turn, began] = [++refreshes, performance.now()];
  const wanted = () => turn === refreshes && (forced || !(paused || document.hidden || isInUse()));
  clearTimeout(timer);
  try {
    const fresh = wanted() && (await fetchPage(location.href));
    if (fresh && wanted()) {
      for (const part of all("[data-live]")) morph(part, fresh.getElementById(part.id));
      document.title = fresh.title;
      showLiveState(paused ? "Paused" : "Live");
    }
  } catch (error) {
    if (error.status === 404) location.reload();
    showLiveState([401, 403].includes(error.status) ? "Signed out" : "Offline");
  }
  const wait = Math.min(Math.max(SHORTEST_WAIT, REST * (performance.now() - began)), 15000);
  if (turn === refreshes) timer = setTimeout(refresh, wait);
}

function setPaused(now) {
  paused = now;
  showLiveState(paused ? "Paused" : "Live");
  if (!paused) refresh(true);
}

// Each request searches a bounded stretch. This asks for one after another, until a page is full.
async function searchOlder(link) {
  setPaused(true);
  while (link && paused && all("#found tbody tr").length < FULL_PAGE) {
    link.textContent = "Searching…";
    const fresh = await fetchPage(link.href);
    if (one("#found tbody")) one("#found tbody").append(...all("#found tbody tr", fresh));
    else one("#found").replaceWith(one("#found", fresh));
    one("#paging").replaceWith(one("#paging", fresh));
    link = one("[data-search-older]");
  }
}

function searchOnIfEmpty() {
  if (!one("#found tbody")) one("[data-search-older]")?.click();
}

// Forms

function confirmed(question, button) {
  const dialog = one("#confirm");
  one("#question").textContent = question;
  one("[value=yes]", dialog).textContent = `Yes, ${button.textContent.toLowerCase()}`;
  one("[value=yes]", dialog).classList.toggle("danger", button.classList.contains("danger"));
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

async function post(address, fields) {
  const request = { method: "POST", body: new URLSearchParams(fields), headers: { accept: "application/json" } };
  const answer = await fetch(address, request)
    .then((response) => response.json())
    .catch(() => ({ error: { message: "No answer came, so this may or may not have been done. Look before you try again." } }));
  if (answer.error) throw new Error(answer.error.message);
  toast(answer.message, answer.partly);
  return answer.again ? post(address, answer.again) : answer;
}

async function submit(form, button) {
  const [address, fields] = [button.getAttribute("formaction") ?? form.getAttribute("action"), new FormData(form)];
  const question = button.dataset.confirm ?? form.dataset.confirm;
  if (question && !(await confirmed(question, button))) return;
  button.disabled = true;
  try {
    const answer = await post(address, fields);
    const next = answer.location ?? one("[data-afterwards]")?.href;
    if (next) {
      sessionStorage.setItem("onward-toast", JSON.stringify([answer.message, answer.partly]));
      return location.assign(next);
    }
    form.reset();
    for (const box of all("[data-choose-all]")) box.checked = false;
  } catch (error) {
    toast(error.message, true);
  }
  await refresh(true);
  button.disabled = false;
  searchOnIfEmpty();
}

// Keys

let leading = false; // `g` was the last key

function moveAmongRows(step) {
  const rows = all("[data-row]");
  const here = rows.findIndex((link) => link.closest("tr, li")?.contains(document.activeElement));
  rows[Math.max(0, Math.min(here + step, rows.length - 1))]?.focus();
}

const KEYS = {
  "/": () => one("#search").focus(),
  "?": () => one("#keys").showModal(),
  g: () => (leading = true),
  j: () => moveAmongRows(1),
  k: () => moveAmongRows(-1),
  p: () => setPaused(!paused),
  x: () => document.activeElement.closest("tr")?.querySelector("[name=ids]")?.click(),
};

function onKey(event) {
  if (event.key === "Escape") toast("");
  const typing = event.target.matches("input:not([type=checkbox]), textarea, select");
  if (typing || event.ctrlKey || event.metaKey || event.altKey || one("dialog[open]")) return;
  const destination = leading && all("[data-go]").find((link) => link.dataset.go === event.key);
  leading = false;
  if (destination) destination.click();
  else if (Object.hasOwn(KEYS, event.key)) {
    event.preventDefault();
    KEYS[event.key]();
  }
}

function switchTheme() {
  const root = document.documentElement;
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const chosen = (root.dataset.theme || usual) === "dark" ? "light" : "dark";
  root.dataset.theme = chosen === usual ? "" : chosen;
  localStorage.setItem("onward-theme", root.dataset.theme);
}

const CLICKS = {
  "#live": () => setPaused(!paused),
  "#theme": switchTheme,
  "#help": KEYS["?"],
  "#toast": () => toast(""),
  "[data-copy]": (button) => navigator.clipboard?.writeText(button.dataset.copy).then(() => toast("Copied.")),
  "[data-choose-all]": (box) => all("[name=ids]").forEach((each) => (each.checked = box.checked)),
  "[data-search-older]": (link, event) => {
    if (all("#found tbody tr").length >= FULL_PAGE) return;
    event.preventDefault();
    searchOlder(link).catch(() => toast("The search was cut off. Try again.", true));
  },
};

function start() {
  document.addEventListener("keydown", onKey);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  document.addEventListener("click", (event) => {
    for (const [selector, act] of Object.entries(CLICKS)) {
      if (event.target.closest(selector)) act(event.target.closest(selector), event);
    }
  });
  document.addEventListener("submit", (event) => {
    if (event.target.getAttribute("method") !== "post") return;
    event.preventDefault();
    submit(event.target, event.submitter ?? one("button", event.target));
  });
  addEventListener("pageshow", () => all("button:disabled").forEach((button) => (button.disabled = false)));
  toast(...JSON.parse(sessionStorage.getItem("onward-toast") ?? '[""]'));
  sessionStorage.removeItem("onward-toast");
  if (matchMedia("(max-width: 860px)").matches) one("[data-fold-when-narrow=yes]")?.removeAttribute("open");
  for (const link of all("#nav [aria-current], .tabs [aria-current]")) {
    link.parentNode.scrollLeft = link.offsetLeft - innerWidth / 3;
  }
  const troubled = one(".node.in_doubt, .node.failed, .node.running")?.getBoundingClientRect();
  if (troubled?.right > innerWidth) one(".graph").scrollLeft = troubled.left - innerWidth / 3;
  searchOnIfEmpty();
  timer = setTimeout(refresh, SHORTEST_WAIT);
}

const address = new URL(location.href);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}
if (one("#main")) start();
