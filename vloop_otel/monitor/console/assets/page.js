"use strict";

// A loop's charts are drawn when it is opened, so that 200 loops load as fast as one.

const token = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const faded = (name, alpha) => {
  const [red, green, blue] = token(name).match(/\w\w/g).map((hex) => parseInt(hex, 16));
  return `rgba(${red},${green},${blue},${alpha})`;
};
// Plotly shows a date as it is written, so these stay UTC wherever the reader is.
const date = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 19);
// Plotly reads some HTML in its labels.
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const extent = (data) => [data.time[0], data.time.at(-1) + data.step];
const centres = (data) => data.time.map((time) => date(time + data.step / 2));

function frame(data, width, yaxis) {
  const font = { family: token("sans"), size: 11, color: token("quiet") };
  return {
    font,
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    margin: { l: 8, r: 4, t: 6, b: 24 },
    showlegend: false,
    hovermode: "x unified",
    hoverlabel: { bgcolor: token("card"), bordercolor: token("rule"), font: { ...font, size: 12, color: token("ink") } },
    // On a touch screen, a drag must scroll the page.
    dragmode: matchMedia("(pointer: fine)").matches ? "zoom" : false,
    xaxis: {
      type: "date",
      range: extent(data).map(date),
      nticks: Math.max(4, Math.floor(width / 85)),
      tickangle: 0,
      tickformatstops: [
        { dtickrange: [null, 59e3], value: "%H:%M:%S" },
        { dtickrange: [59e3, 864e5 - 1], value: "%H:%M\n%b %-d" },
        { dtickrange: [864e5 - 1, "M1"], value: "%b %-d" },
        { dtickrange: ["M1", null], value: "%b %Y" },
      ],
      hoverformat: "%b %-d, %H:%M UTC",
      automargin: true,
      showgrid: false,
      ticks: "outside",
      ticklen: 4,
      tickcolor: token("rule"),
      spikecolor: token("quiet"),
      spikethickness: -2,
    },
    yaxis: {
      rangemode: "tozero",
      fixedrange: true,
      automargin: true,
      ticklabelstandoff: 6,
      nticks: 5,
      gridcolor: faded("rule", 0.7),
      zerolinecolor: token("rule"),
      ...yaxis,
    },
  };
}

// Each alert is shaded from the time that its change began, and each new version gets a dotted line.
function changes(data, width) {
  const [start, end] = extent(data);
  const marks = [
    ...data.alerts.map((alert) => ({
      at: Math.max(alert.from, start),
      to: Math.min(alert.to ?? end, end),
      label: alert.name,
      tone: alert.state === "resolved" ? "quiet" : alert.state,
    })),
    ...data.versions.map(([at, name]) => ({ at, label: name.length > 24 ? `${name.slice(0, 23)}…` : name, tone: "soft" })),
  ].filter((mark) => mark.at <= end && (mark.to ?? end) >= start);
  const across = { xref: "x", yref: "paper", y0: 0, y1: 1, layer: "below" };
  const shapes = marks.flatMap(({ at, to, tone }) => [
    { ...across, type: "line", x0: date(at), x1: date(at), line: { color: token(tone), width: 1, dash: to ? "solid" : "dot" } },
    ...(to ? [{ ...across, type: "rect", x0: date(at), x1: date(to), fillcolor: faded(tone, 0.06), line: { width: 0 } }] : []),
  ]);

  // A label takes the first row in which it has room, and is left out if there is none.
  const rows = [[], [], []];
  const annotations = marks.flatMap(({ at, label, tone }) => {
    const x = ((at - start) / (end - start)) * (width - 40);
    const size = label.length * 7 + 10;
    const leftward = x > size;
    const [left, right] = leftward ? [x - size, x] : [x, x + size];
    const row = rows.findIndex((taken) => taken.every(([from, to]) => right < from || left > to));
    if (row < 0) return [];
    rows[row].push([left, right]);
    return {
      text: asText(label),
      x: date(at),
      xanchor: leftward ? "right" : "left",
      yref: "paper",
      y: 1,
      yanchor: "bottom",
      yshift: 16 * row,
      showarrow: false,
      font: { color: token(tone), size: 11.5, weight: 600 },
    };
  });
  return { shapes, annotations, headroom: 17 * rows.filter((taken) => taken.length).length };
}

// A line breaks where several steps in a row had no runs, rather than invent a slope.
function line(data, values, style) {
  const [x, y] = [[], []];
  const gaps = data.time.slice(1).map((time, at) => time - data.time[at]);
  const usual = gaps.toSorted((a, b) => a - b)[gaps.length >> 1];
  centres(data).forEach((centre, at) => {
    if (gaps[at - 1] > 6 * usual) {
      x.push(centre);
      y.push(null);
    }
    x.push(centre);
    y.push(values[at]);
  });
  const dotted = y.map((_, at) => y.length <= 30 || (y[at - 1] == null && y[at + 1] == null));
  const marker = { size: dotted.map((is) => (is ? 5 : 0)), opacity: 1, line: { width: 0 } };
  return { x, y, marker, type: "scatter", mode: dotted.includes(true) ? "lines+markers" : "lines", ...style };
}

function attempts(data, width) {
  const hovertemplate = "%{y:.2f}";
  const observed = line(data, data.attempts, { name: "observed", hovertemplate, line: { color: token("accent"), width: 2 } });
  const dots = { color: token("soft"), width: 1.5, dash: "dot" };
  const baseline = line(data, data.baseline, { name: "baseline", hovertemplate, mode: "lines", line: dots });
  const runs = {
    type: "bar",
    name: "runs",
    x: centres(data),
    y: data.runs,
    yaxis: "y2",
    width: data.step * 750,
    marker: { color: token("rule") },
    hovertemplate: "%{y:,}",
  };
  const values = [...data.attempts, ...data.baseline].filter((value) => value !== null);
  const [low, high] = [Math.min(1, ...values), Math.max(1.5, ...values)];
  const range = [low - (high - low) * 0.04, high + (high - low) * 0.1];
  const yaxis = { domain: [0.15, 1], range, zeroline: false, nticks: 6 };
  const { headroom, ...marks } = changes(data, width);
  const layout = { ...frame(data, width, yaxis), ...marks, hoversubplots: "axis" };
  layout.margin.t += headroom;
  layout.yaxis2 = { domain: [0, 0.11], visible: false, fixedrange: true };
  layout.xaxis.anchor = "y2";
  return [[runs, baseline, observed], layout];
}

function phases(data, width, unit, yaxis) {
  const traces = [["generate", "accent"], ["verify", "verify"]]
    .filter(([phase]) => data[`${phase}_${unit}`].some((value) => value !== null))
    .map(([phase, tone]) => {
      const trace = line(data, data[`${phase}_${unit}`], { name: phase, line: { color: token(tone), width: 1.5 } });
      // A fill would run on through the gaps.
      return trace.y.includes(null) ? trace : { ...trace, fill: "tozeroy", fillcolor: faded(tone, 0.1) };
    });
  const layout = frame(data, width, { hoverformat: ",.3~r", tickformat: ",.3~r", ...yaxis });
  return [traces, { ...layout, shapes: changes(data, width).shapes }];
}

const CHARTS = {
  attempts,
  cost: (data, width) => phases(data, width, "usd", { tickprefix: "$" }),
  latency: (data, width) => phases(data, width, "s", { ticksuffix: " s" }),
};

function draw(loop) {
  const source = loop.querySelector("script");
  if (!loop.open || loop.hidden || !source) return;
  const data = JSON.parse(source.textContent);
  for (const chart of loop.querySelectorAll(".chart")) {
    const look = `${chart.clientWidth} ${token("card")}`;
    if (chart.dataset.drawn === look) continue;
    chart.dataset.drawn = look;
    const [traces, layout] = CHARTS[chart.dataset.chart](data, chart.clientWidth);
    const size = { width: chart.clientWidth, height: chart.clientHeight };
    Plotly.react(chart, traces, { ...layout, ...size }, { displayModeBar: false, showAxisDragHandles: false });
  }
}

const loops = [...document.querySelectorAll(".loop")];
const filter = document.getElementById("filter");
const drawAll = () => loops.forEach(draw);

function applyFilter() {
  const wanted = filter.value.trim().toLowerCase();
  for (const loop of loops) loop.hidden = !loop.dataset.name.toLowerCase().includes(wanted);
  document.getElementById("no-match").hidden = loops.some((loop) => !loop.hidden);
  drawAll();
}

function reveal(hash) {
  // URLSearchParams decodes without throwing on a stray percent sign.
  const id = new URLSearchParams(`id=${hash.slice(1).replace(/[+&]/g, encodeURIComponent)}`).get("id");
  const target = document.getElementById(id);
  if (!target) return;
  target.hidden = false;
  for (let part = target; part; part = part.parentElement.closest("details")) part.open = true;
  target.scrollIntoView();
}

for (const loop of loops) loop.addEventListener("toggle", () => draw(loop));
for (const link of document.querySelectorAll("a")) link.addEventListener("click", () => reveal(link.hash));
filter?.addEventListener("input", applyFilter);
addEventListener("hashchange", () => reveal(location.hash));
addEventListener("resize", drawAll);
for (const query of ["(prefers-color-scheme: dark)", "print"]) matchMedia(query).addEventListener("change", drawAll);
reveal(location.hash);
drawAll();
