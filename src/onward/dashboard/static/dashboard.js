// Adds live updates, forms that submit in place, and keyboard shortcuts. Every page also works without it.
"use strict";

const MIN_REFRESH_INTERVAL = 2000;
const MAX_REFRESH_INTERVAL = 15000;
const REFRESH_FACTOR = 50; // a page that took 100 ms to load is refreshed every 5 s
const JOBS_PER_PAGE = 50;
const SETTLING_TIME = 1000; // a button that has just appeared ignores clicks for this long

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

let paused = false;
let refreshTimer;
let refreshes = 0; // numbers the refreshes, so that only the latest changes the page
let toastTimer;

// Starts a message with a capital, unless it starts with a name such as `shop.pay(amount)`.
const sentence = (message) => (/^[a-z]+ /.test(message) ? message[0].toUpperCase() + message.slice(1) : message);

// Shows a message at the edge of the page. A failure stays until it is dismissed; "" hides it.
function toast(message, failed = false) {
  const box = one("#toast");
  box.textContent = sentence(message);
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
    if (name === "open" || name === "aria-disabled" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

// A form that changes something is the same form only while it sends the same hidden fields.
function kindOf(node) {
  const key = node.matches?.("form[method=post]") && [node.getAttribute("action"), ...all("[type=hidden]", node).map((input) => input.value)];
  return `${node.nodeName} ${key || node.dataset?.key || ""}`;
}

function holdsTypedText(node) {
  const isTyped = (input) => input.form?.getAttribute("method") === "post" && input.value !== input.defaultValue;
  return node.nodeType === Node.ELEMENT_NODE && all("input, textarea", node).some(isTyped);
}

// Makes the buttons of a new form ignore clicks for a moment. Otherwise the second half of a double click on
// Pause would land on the Resume that has taken its place.
function settle(node, predecessors) {
  if (node.nodeType !== Node.ELEMENT_NODE) return;
  for (const form of node.matches("form[method=post]") ? [node] : all("form[method=post]", node)) {
    const isNewVersion = (old) => old.getAttribute?.("action") === form.getAttribute("action") && old.textContent === form.textContent;
    if (form.dataset.confirm && predecessors.some(isNewVersion)) continue; // it asks before it acts
    for (const button of all("button", form)) {
      button.setAttribute("aria-disabled", "true");
      setTimeout(() => button.removeAttribute("aria-disabled"), SETTLING_TIME);
    }
  }
}

// Pairs the children of `old` with those of `fresh`, and morphs, adds or removes each. A node is never reused
// for another key, so a button cannot come to mean a different job. A form that has been typed in stays, with the
// version that it was typed for, even if the page has moved on: the server then says what has changed.
function morphChildren(old, fresh) {
  const spare = new Map();
  for (const node of old.childNodes) {
    if (!spare.has(kindOf(node))) spare.set(kindOf(node), []);
    spare.get(kindOf(node)).push(node);
  }
  const pairs = [...fresh.childNodes].map((node) => [spare.get(kindOf(node))?.shift(), node]);
  const outdated = [...spare.values()].flat();
  for (const node of outdated) {
    if (holdsTypedText(node)) node.classList.add("stale");
    else node.remove();
  }
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    while (outdated.includes(next)) next = next.nextSibling;
    if (kept?.nodeType === Node.ELEMENT_NODE) while (next !== kept && next?.nodeType === Node.TEXT_NODE) next = next.nextSibling;
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
    if (kept) morph(kept, node);
    else settle(node, outdated);
  }
}

// The outer app's `authorize` may answer an expired sign-in with a redirect to its own page.
const isSignedOut = (response) => response.type === "opaqueredirect" || response.status === 401;

async function fetchPage(address) {
  const response = await fetch(address, { redirect: "manual", signal: AbortSignal.timeout(20000) });
  if (isSignedOut(response)) throw Object.assign(new Error("Signed out"), { status: 401 });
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

// Runs `change`. If that removes the focused element, the focus goes to the nearest control that is left.
function keepingFocus(change) {
  const [focused, around] = [document.activeElement, []];
  for (let node = focused.parentElement; node?.closest("#main"); node = node.parentElement) around.push(node);
  change();
  if (focused.isConnected) return;
  const controls = all("button, a[href], input:not([type=hidden])", around.find((node) => node.isConnected) ?? one("#main"));
  const same = controls.find((control) => control.textContent === focused.textContent);
  const successor = controls.find((control) => control.hasAttribute("aria-disabled"));
  (same ?? successor ?? one("#main")).focus({ preventScroll: true });
}

// Fetches the page again, updates its `data-live` parts, and schedules the next refresh.
async function refresh(forced = false) {
  const [refreshNumber, began] = [++refreshes, performance.now()];
  const isWanted = () => refreshNumber === refreshes && (forced || !(paused || document.hidden || isInUse()));
  clearTimeout(refreshTimer);
  try {
    const fresh = isWanted() && (await fetchPage(location.href));
    if (fresh && isWanted()) {
      keepingFocus(() => all("[data-live]").forEach((part) => morph(part, fresh.getElementById(part.id))));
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

// Asks for the rest of a bulk action's plans, and shows its button once all are counted.
async function countFurther() {
  const plans = all("[name=plan]");
  for (let address; (address = one("#question-so-far").dataset.countFurther); ) {
    const fresh = await fetchPage(address);
    plans.push(...all("[name=plan]", fresh));
    one("#question-so-far").replaceWith(one("#question-so-far", fresh));
    if (!one("#sample table")) one("#sample").replaceWith(one("#sample", fresh));
  }
  one("[data-plans]")?.prepend(...plans);
}

// Shows the fields of the task that was chosen in the enqueue form, and keeps what fits them.
async function loadFields(select) {
  const address = `${select.form.getAttribute("action")}?${new URLSearchParams({ task: select.value })}`;
  const [fresh, typed] = [one("#fields", await fetchPage(address)), all("#fields :is(input:not([type=hidden]), textarea)")];
  if (select.value !== new URL(address, location).searchParams.get("task")) return;
  for (const input of typed) one(`[name="${CSS.escape(input.name)}"]`, fresh)?.setAttribute("value", input.value);
  one("#fields").replaceWith(fresh);
  history.replaceState(null, "", address);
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
  const request = { method: "POST", body: new URLSearchParams(fields), headers: { accept: "application/json" }, redirect: "manual" };
  const response = await fetch(address, request).catch(() => null);
  if (response && isSignedOut(response)) throw new Error("You are signed out, so this was not done. Sign in again in another tab, and repeat it.");
  const answer = await response?.json().catch(() => null);
  if (!answer && response?.status === 403) throw new Error("You are not allowed to do this, so it was not done.");
  if (!answer) throw new Error("No answer came, so this may or may not have been done. Look before you try again.");
  if (answer.error) throw Object.assign(new Error(answer.error.message), answer.error);
  toast(answer.message, answer.partly);
  return answer.again ? post(address, answer.again) : answer;
}

// Posts the plans of a bulk action one after another, each with the totals so far.
async function postPlans(address, plans, order) {
  let answer;
  if (order === "oldest first") plans.reverse();
  for (const [index, plan] of plans.entries()) {
    answer = await post(address, [["plan", plan], ["more", index < plans.length - 1], ...(answer?.totals ?? [])]);
  }
  return answer;
}

// Shows why a form was refused: in the form if it has a place for that, and with the wrong field marked.
function showRefusal(form, error) {
  const place = one("[data-refusal]", form);
  if (!place) return toast(error.message, true);
  place.textContent = sentence(error.message);
  for (const input of all("[data-parameter]", form)) {
    if (input.dataset.parameter !== error.field) input.removeAttribute("aria-invalid");
    else input.setAttribute("aria-invalid", "true");
  }
  one("[aria-invalid]", form)?.focus();
}

const sendKeys = new WeakMap(); // for each form, what it last tried to send and under which key

function keyFor(form, content) {
  if (sendKeys.get(form)?.content !== content) sendKeys.set(form, { content, key: crypto.getRandomValues(new Uint32Array(4)).join("-") });
  return sendKeys.get(form).key;
}

// Submits a form without leaving the page, so that what was typed is kept if it is refused.
async function submit(form, button) {
  if (button.hasAttribute("aria-disabled")) return;
  // These are read before the question, so that the answer applies to what was on the page when it was asked.
  const [address, fields] = [form.getAttribute("action"), new FormData(form)];
  // A message keeps its key until it is sent, so that sending it again after a lost answer adds nothing.
  if ("once" in form.dataset) fields.set("key", keyFor(form, `${new URLSearchParams(fields)}`));
  if (form.dataset.confirm && !(await confirmed(form.dataset.confirm, button))) return;
  button.setAttribute("aria-disabled", "true"); // unlike `disabled`, this leaves it the focus
  try {
    const answer = await (form.dataset.plans ? postPlans(address, fields.getAll("plan"), form.dataset.plans) : post(address, fields));
    const next = answer.location ?? one("[data-afterwards]")?.dataset.afterwards;
    if (next) {
      sessionStorage.setItem("onward-toast", JSON.stringify([answer.message, answer.partly]));
      return location.assign(next);
    }
    form.reset();
    sendKeys.delete(form);
  } catch (error) {
    showRefusal(form, error);
    if (error.type === "InvalidState" && !one("[data-refusal]", form)) form.reset(); // so that the refresh can remove it
  }
  const answeredAt = performance.now();
  await refresh(true);
  setTimeout(() => button.removeAttribute("aria-disabled"), holdsTypedText(form) ? 0 : answeredAt + SETTLING_TIME - performance.now());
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
  a: () => one("#chosen button")?.focus(),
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
  addEventListener("pageshow", () => all("[aria-disabled]").forEach((button) => button.removeAttribute("aria-disabled")));
  one("[data-load-fields]")?.addEventListener("change", (event) => loadFields(event.target).catch(() => event.target.form.submit()));
  if (one("[data-count-further]")) countFurther().catch(() => toast("Counting was cut off. Load the page again.", true));
  toast(...JSON.parse(sessionStorage.getItem("onward-toast") ?? '[""]'));
  if (one("#toast").textContent) one("#main").focus({ preventScroll: true }); // an action has led here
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
