// The server draws the charts. This puts their time axis in the reader's zone, and reads out the step that is pointed at.

const TICKS = [1, 5, 15, 30, 60, 180, 360, 720, 1440, 2880, 10080, 20160, 43200, 131040, 525600]; // minutes
const reading = document.getElementById("reading");
let pointed = null; // a chart, its step, and the step at which a drag began

function element(name, text) {
  return Object.assign(document.createElement(name), { textContent: text });
}

function readings(chart) {
  const data = JSON.parse(chart.dataset.readings);
  return { ...data, count: data.series[0][1].length };
}

function drawTicks(chart) {
  if (chart.clientWidth < 120) return;
  const { start, step, count } = readings(chart);
  const fit = (chart.clientWidth - 50) / 64;
  const every = 60 * (TICKS.find((minutes) => (step * count) / 60 / minutes <= fit) ?? 525600 * Math.ceil(count / fit));
  const offset = (at) => new Date(at * 1000).getTimezoneOffset() * 60;
  const ticks = [];
  for (let local = Math.ceil((start - offset(start)) / every) * every; ; local += every) {
    const at = local + offset(local + offset(local));
    const x = (100 * (at - start)) / step / count;
    if (x > 100 - 30 / fit) break;
    const tick = document.createElementNS(chart.firstElementChild.namespaceURI, "text");
    for (const [name, value] of Object.entries({ x: `${x}%`, y: "100%", dy: 17 })) tick.setAttribute(name, value);
    const style = local % 86400 ? CLOCK : every > 86400 * 60 ? { month: "short", year: "numeric" } : DATE;
    tick.textContent = format(new Date(at * 1000), style);
    ticks.push(tick);
  }
  chart.querySelector(".ticks").replaceChildren(...ticks);
}

function point(chart, step, from = null) {
  pointed?.chart.querySelector(".cursor")?.setAttribute("width", 0);
  reading.hidden = !chart;
  pointed = null;
  if (!chart) return;
  const data = readings(chart);
  step = Math.min(Math.max(step, 0), data.count - 1);
  pointed = { chart, step, from };
  const cursor = chart.querySelector(".cursor");
  cursor.setAttribute("x", `${(100 * Math.min(step, from ?? step)) / data.count}%`);
  cursor.setAttribute("width", `${(100 * (Math.abs(step - (from ?? step)) + 1)) / data.count}%`);
  const lines = data.series.map(([name, values]) => {
    const line = element("p", name);
    line.append(element("b", ` ${values[step]}`));
    return line;
  });
  reading.replaceChildren(element("b", localTime(new Date((data.start + step * data.step) * 1000))), ...lines);
  const plot = chart.firstElementChild.getBoundingClientRect();
  const x = plot.left + (plot.width * (step + 0.5)) / data.count;
  reading.style.left = `${scrollX + Math.max(step < data.count / 2 ? x + 14 : x - 14 - reading.offsetWidth, 0)}px`;
  reading.style.top = `${scrollY + plot.top}px`;
}

// One step leads to its runs. A stretch that was dragged over becomes the period of the loop's charts.
function openPointed() {
  const { chart, step, from } = pointed;
  const [first, last] = [step, from ?? step].sort((a, b) => a - b);
  const address = chart.dataset[first === last ? "runs" : "zoom"];
  if (!address) return;
  const data = readings(chart);
  const url = new URL(address, location.href);
  const time = (n) => `${new Date((data.start + n * data.step) * 1000).toISOString().slice(0, 16)}Z`;
  url.searchParams.set("since", time(first));
  url.searchParams.set("until", time(last + 1));
  location.assign(url);
}

function underPointer(event) {
  const chart = event.target.closest?.(".chart");
  if (!chart || event.target.closest("a")) return [null];
  const plot = chart.firstElementChild.getBoundingClientRect();
  return [chart, Math.floor(((event.clientX - plot.left) / plot.width) * readings(chart).count)];
}

addEventListener("pointermove", (event) => {
  const [chart, step] = underPointer(event);
  point(chart, step, event.buttons && chart === pointed?.chart ? pointed.from : null);
});
addEventListener("pointerdown", (event) => {
  const [chart, step] = underPointer(event);
  // A finger's first touch only reads a step out.
  const opens = event.pointerType === "mouse" ? !event.button : chart === pointed?.chart && step === pointed.step;
  point(chart, step, opens ? step : null);
});
addEventListener("pointerup", () => (pointed?.from ?? null) !== null && openPointed());
addEventListener("focusout", ({ target }) => target === pointed?.chart && point(null));
addEventListener("keydown", (event) => {
  const chart = event.target.matches?.(".chart") && event.target;
  if (!chart || event.altKey || event.metaKey) return;
  const step = chart === pointed?.chart ? pointed.step : Infinity;
  const next = { ArrowLeft: step - 1, ArrowRight: step + 1, Home: 0, End: Infinity }[event.key];
  if (next !== undefined) {
    event.preventDefault();
    point(chart, next);
  } else if (event.key === "Escape") point(null);
  else if (event.key === "Enter" && chart === pointed?.chart) openPointed();
});

const resized = new ResizeObserver((entries) => entries.forEach((entry) => drawTicks(entry.target)));
function drawCharts() {
  resized.disconnect();
  all(".chart").forEach((chart) => resized.observe(chart));
}
drawCharts();
