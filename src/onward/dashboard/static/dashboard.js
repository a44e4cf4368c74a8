// Adds live updates, forms that submit in place, and keyboard shortcuts. Every page also works without it.
"use strict";

const MIN_REFRESH_INTERVAL = 2000;
const MAX_REFRESH_INTERVAL = 15000;
const REFRESH_FACTOR = 50; // a page that took 100 ms to load is refreshed every 5 s
const JOBS_PER_PAGE = 50;

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

let paused = false;
let refreshTimer;
let refreshes = 0; // numbers the refreshes, so that only the latest changes the page
let toastTimer;

// Shows a message at the edge of the page. A failure stays until it is dismissed; "" hides it.
function toast(message, failed = false) {
  const box = one("#toast");
  box.textContent = message && message[0].toUpperCase() + message.slice(1);
  box.className = failed ? "failed" : "";
  clearTimeout(toastTimer);
  if (message && !failed) toastTimer = setTimeout(() => toast(""), 5000);
}

// Live updates

// Makes `old` look like `fresh` by changing it in place, so that focus, scrolling, typed text and opened details stay.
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

// Pairs the children of `old` with those of `fresh`, and morphs, adds or removes each. A node with a
// `data-key` is never reused for another key, so a button cannot come to mean a different job.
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

// Returns whether a refresh would disturb the user: rows must not move under the pointer, nor selected text.
function isInUse() {
  const pointing = matchMedia("(hover: hover)").matches && one("[data-hold-on-hover] :is(a, button, input):hover");
  return pointing || one("[name=ids]:checked, dialog[open], input[list]:focus") || !getSelection().isCollapsed;
}

// Fetches the page again, updates its `data-live` parts, and schedules the next refresh.
async function refresh(forced = false) {
  const [refreshNumber, began] = [++refreshes, performance.now()];
  const isWanted = () => refreshNumber === refreshes && (forced || !(paused || document.hidden || isInUse()));
  clearTimeout(refreshTimer);
  try {
    const fresh = isWanted() && (await fetchPage(location.href));
    if (fresh && isWanted()) {
      for (const part of all("[data-live]")) morph(part, fresh.getElementById(part.id));
      document.title = fresh.title;
      showLiveState(paused ? "Paused" : "Live");
    }
  } catch (error) {
    if (error.status === 404) location.reload();
    showLiveState([401, 403].includes(error.status) ? "Signed out" : "Offline");
  }
  const wait = Math.min(Math.max(MIN_REFRESH_INTERVAL, REFRESH_FACTOR * (performance.now() - began)), MAX_REFRESH_INTERVAL);
  if (refreshNumber === refreshes) refreshTimer = setTimeout(refresh, wait);
}

function setPaused(value) {
  paused = value;
  showLiveState(paused ? "Paused" : "Live");
  if (!paused) refresh(true);
}

// Follows "Search older" links until the page is full. The server searches only a bounded range each time.
async function searchOlder(link) {
  setPaused(true);
  while (link && paused && all("#found tbody tr").length < JOBS_PER_PAGE) {
    link.textContent = "Searching…";
    const fresh = await fetchPage(link.href);
    if (one("#found tbody")) one("#found tbody").append(...all("#found tbody tr", fresh));
    else one("#found").replaceWith(one("#found", fresh));
    one("#paging").replaceWith(one("#paging", fresh));
    link = one("[data-search-older]");
  }
}

function searchOlderIfEmpty() {
  if (!one("#found tbody")) one("[data-search-older]")?.click();
}

// Forms

// Asks a question in a dialog, and resolves to whether the answer was yes.
function confirmed(question, button) {
  const dialog = one("#confirm");
  one("#question").textContent = question;
  one("[value=yes]", dialog).textContent = `Yes, ${button.textContent.toLowerCase()}`;
  one("[value=yes]", dialog).classList.toggle("danger", button.classList.contains("danger"));
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

// Posts a form, and posts again for as long as the server says that a bulk action is unfinished.
async function post(address, fields) {
  const request = { method: "POST", body: new URLSearchParams(fields), headers: { accept: "application/json" } };
  const answer = await fetch(address, request)
    .then((response) => response.json())
    .catch(() => ({ error: { message: "No answer came, so this may or may not have been done. Look before you try again." } }));
  if (answer.error) throw new Error(answer.error.message);
  toast(answer.message, answer.partly);
  return answer.again ? post(address, answer.again) : answer;
}

// Submits a form without leaving the page, so that what was typed is kept if it is refused.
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
  searchOlderIfEmpty();
}

// Keyboard shortcuts and clicks

let awaitingPageKey = false; // `g` was the last key, so the next one names a page

function moveAmongRows(step) {
  const rows = all("[data-row]");
  const here = rows.findIndex((link) => link.closest("tr, li")?.contains(document.activeElement));
  rows[Math.max(0, Math.min(here + step, rows.length - 1))]?.focus();
}

const KEYS = {
  "/": () => one("#search").focus(),
  "?": () => one("#keys").showModal(),
  g: () => (awaitingPageKey = true),
  j: () => moveAmongRows(1),
  k: () => moveAmongRows(-1),
  p: () => setPaused(!paused),
  x: () => document.activeElement.closest("tr")?.querySelector("[name=ids]")?.click(),
};

function onKey(event) {
  if (event.key === "Escape") toast("");
  const typing = event.target.matches("input:not([type=checkbox]), textarea, select");
  if (typing || event.ctrlKey || event.metaKey || event.altKey || one("dialog[open]")) return;
  const destination = awaitingPageKey && all("[data-go]").find((link) => link.dataset.go === event.key);
  awaitingPageKey = false;
  if (destination) destination.click();
  else if (Object.hasOwn(KEYS, event.key)) {
    event.preventDefault();
    KEYS[event.key]();
  }
}

function switchTheme() {
  const root = document.documentElement;
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const chosen = (root.dataset.theme || systemTheme) === "dark" ? "light" : "dark";
  root.dataset.theme = chosen === systemTheme ? "" : chosen;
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
    if (all("#found tbody tr").length >= JOBS_PER_PAGE) return;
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
  const urgentNode = one(".node.in_doubt, .node.failed, .node.running")?.getBoundingClientRect();
  if (urgentNode?.right > innerWidth) one(".graph").scrollLeft = urgentNode.left - innerWidth / 3;
  searchOlderIfEmpty();
  refreshTimer = setTimeout(refresh, MIN_REFRESH_INTERVAL);
}

// Take the sign-in token out of the address bar and the history.
const address = new URL(location.href);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}
if (one("#main")) start();
