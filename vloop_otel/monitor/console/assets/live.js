// Keeps a view current without disturbing its reader, says so when it cannot, and sends actions to the API.

const EVERY_MS = 15000;
const PATIENCE_MS = 20000;
const banner = document.getElementById("connection");
const pause = document.getElementById("pause");
let title = document.title;
let fetchedAt = new Date();
let timer;
let latest = 0; // the number of the newest request. The answer to an older one is dropped.

// An address that holds a user name and password cannot be fetched. The browser sends them anyway.
function request(address, options) {
  const url = new URL(address, location.href);
  return fetch(url.origin + url.pathname + url.search, { signal: AbortSignal.timeout(PATIENCE_MS), ...options });
}

// Changes only what differs, so that focus, scrolling, selected text and open sections stay as they are.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.matches("form[data-edited], [role=alert], .cursor")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const key = (node) => node.id || node.nodeName;
  const waiting = new Map();
  for (const node of [...old.childNodes].reverse()) waiting.set(key(node), [...(waiting.get(key(node)) ?? []), node]);
  const pairs = [...fresh.childNodes].map((node) => [waiting.get(key(node))?.pop(), node]);
  for (const gone of [...waiting.values()].flat()) gone.remove();
  pairs.forEach(([kept, node], place) => {
    if (kept) morph(kept, node);
    if (old.childNodes[place] !== (kept ?? node)) old.insertBefore(kept ?? node, old.childNodes[place] ?? null);
  });
}

function showTrouble(cause) {
  banner.hidden = !cause;
  const text = cause ? `Not current: ${cause} This is how things stood at ${localTime(fetchedAt, true)}.` : "";
  if (banner.textContent !== text) banner.textContent = text;
  document.body.classList.toggle("stale", Boolean(cause));
  document.title = cause ? `Not current · ${title}` : title;
}

// The view as it is now, or why it cannot be had.
async function fetchView() {
  try {
    const answer = await request(location.href);
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (answer.ok && page.getElementById("view")) return { page };
    return { cause: page.querySelector(".message")?.textContent ?? `The server answers with status ${answer.status}.` };
  } catch {
    return { cause: "The server cannot be reached." };
  }
}

async function refresh() {
  clearTimeout(timer);
  const number = ++latest;
  const { page, cause } = await fetchView();
  if (number !== latest) return;
  if (page) {
    const script = (root) => root.querySelector("script").getAttribute("src");
    if (script(page) !== script(document) && !document.querySelector("[data-edited]")) return location.reload();
    const focused = document.activeElement;
    for (const note of all("noscript", page)) note.remove(); // a parsed page runs no script, and so would show it
    localize(page);
    for (const id of ["pulse", "view"]) morph(document.getElementById(id), page.getElementById(id));
    if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
    drawCharts();
    [title, fetchedAt] = [page.title, new Date()];
  }
  // An error page has nothing that could be out of date, and waits for its view to come back.
  showTrouble(document.querySelector(".message") ? "" : cause);
  if (!rest()) timer = setTimeout(refresh, EVERY_MS);
}

// Stops asking while the reader has paused the view or cannot see it. Returns whether that is so.
function rest() {
  const paused = pause.textContent === "Resume";
  if (!paused && !document.hidden) return false;
  clearTimeout(timer);
  latest++;
  if (paused) showTrouble("Updates are paused.");
  else document.title = `Paused · ${title}`;
  return true;
}

function wake() {
  if (rest()) return;
  if (new Date() - fetchedAt > 4 * EVERY_MS) showTrouble("It is being updated.");
  refresh();
}

async function act(form) {
  const [button, refusal] = [form.querySelector("button"), form.querySelector("[role=alert]")];
  const fields = Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
  const body = form.dataset.method === "POST" ? JSON.stringify({ ...JSON.parse(form.dataset.body), ...fields }) : null;
  button.disabled = true;
  try {
    const headers = { "Content-Type": "application/json" };
    const answer = await request(form.getAttribute("action"), { method: form.dataset.method, headers, body });
    const said = answer.ok ? "" : (await answer.json().catch(() => ({}))).message;
    refusal.textContent = said ?? `The server refused, with status ${answer.status}.`;
  } catch {
    refusal.textContent = "The server did not answer, so this may not have been done. Try again.";
  }
  button.disabled = false;
  if (refusal.textContent) return button.focus();
  form.reset();
  delete form.dataset.edited;
  form.closest("details")?.removeAttribute("open");
  await refresh();
  document.getElementById("actions")?.focus({ preventScroll: true });
}

// A filter's address holds only the fields that are filled in, and its times are in UTC.
function filter(form) {
  const query = new URLSearchParams();
  for (const { name, value, defaultValue, type, dataset } of form.elements) {
    if (!name || !value) continue;
    if (type !== "datetime-local") query.append(name, value);
    else if (dataset.period && value === defaultValue) query.append(name, dataset.period);
    else query.append(name, `${new Date(value).toISOString().slice(0, 16)}Z`);
  }
  if (form.dataset.allTime !== undefined && !query.has("since")) query.set("since", "all");
  location.assign(`${form.getAttribute("action")}?${query}`);
}

addEventListener("submit", (event) => {
  event.preventDefault();
  (event.target.dataset.method ? act : filter)(event.target);
});
addEventListener("input", ({ target }) => target.form?.setAttribute("data-edited", ""));
addEventListener("keydown", (event) => {
  const open = document.querySelector(".filters details[open]");
  if (event.key === "Escape" && open) {
    open.open = false;
    open.firstElementChild.focus();
  }
});
addEventListener("click", ({ target }) => {
  for (const open of all(".filters details[open]")) if (!open.contains(target)) open.open = false;
});

if (pause) {
  pause.hidden = false;
  pause.addEventListener("click", () => {
    pause.textContent = pause.textContent === "Pause" ? "Resume" : "Pause";
    wake();
  });
  document.addEventListener("visibilitychange", wake);
  addEventListener("online", wake);
  if (!rest()) timer = setTimeout(refresh, EVERY_MS);
}
