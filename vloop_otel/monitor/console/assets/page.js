"use strict";
// For every view, live or saved: times in the reader's zone, and links that open a part of the page.

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const DATE = { month: "short", day: "numeric" };
const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const formats = new Map();

function format(date, options) {
  const key = JSON.stringify(options);
  if (!formats.has(key)) formats.set(key, new Intl.DateTimeFormat(undefined, options));
  return formats.get(key).format(date);
}

function localTime(date, seconds = false) {
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return format(date, { ...DATE, ...CLOCK, year, second: seconds ? "2-digit" : undefined });
}

function localize(root) {
  for (const time of all("time[datetime]", root)) {
    time.title = time.textContent;
    time.textContent = localTime(new Date(time.dateTime), "seconds" in time.dataset);
  }
  for (const input of all("input[data-at]", root)) {
    const date = new Date(input.dataset.at);
    input.defaultValue = new Date(date - date.getTimezoneOffset() * 60000).toISOString().slice(0, 16);
  }
  for (const zone of all(".zone", root)) zone.textContent = Intl.DateTimeFormat().resolvedOptions().timeZone;
}

// `#loop-NAME` and `#incident-ID` open that part of a saved file, and lead to its own page in the console.
function followAnchor() {
  const [, kind, encoded] = location.hash.match(/^#(loop|incident)-(.+)/) ?? [];
  if (!kind) return;
  const name = new URLSearchParams(`name=${encoded.replace(/[+&]/g, encodeURIComponent)}`).get("name");
  const root = document.body.dataset.root;
  if (root) return location.replace(`${root}${kind}s/${encodeURIComponent(name)}`);
  const part = document.getElementById(`${kind}-${name}`);
  for (let node = part; node; node = node.parentElement) if (node.tagName === "DETAILS") node.open = true;
  if (part) part.hidden = false;
  part?.scrollIntoView();
}

document.getElementById("filter")?.addEventListener("input", ({ target }) => {
  const loops = all(".loop[data-name]");
  for (const loop of loops) loop.hidden = !loop.dataset.name.toLowerCase().includes(target.value.toLowerCase());
  document.getElementById("no-match").hidden = loops.some((loop) => !loop.hidden);
});

localize(document);
followAnchor();
addEventListener("hashchange", followAnchor);
