// Expands a dashboard's variables and links with Grafana's own code, from the folder named as the argument.
// Each line of input is a request in JSON, and each line of output the text that Grafana makes of it.
const { createInterface } = require("node:readline");

const folder = process.argv[2];
// Nothing is drawn, but the packages look for a browser as they load.
const { JSDOM } = require(`${folder}/node_modules/jsdom`);
const { window } = new JSDOM("", { url: "http://localhost/", pretendToBeVisual: true });
window.matchMedia = () => ({ matches: false, addEventListener() {} });
for (const name of Object.getOwnPropertyNames(window).filter((name) => !(name in globalThis))) {
  Object.defineProperty(globalThis, name, { get: () => window[name], configurable: true });
}
window.grafanaBootData = { settings: {}, user: {}, navTree: [] };
globalThis.CustomEvent = window.CustomEvent;
globalThis.IntersectionObserver = globalThis.ResizeObserver = class {};
globalThis.console = new console.Console(process.stderr);
const { scenes, data } = require(`${folder}/grafana.cjs`);

// A variable as the dashboard's JSON declares it, with its list of options, and then as the URL sets it.
function variable({ type, name, current, multi, includeAll, allValue }, { options, chosen }) {
  const listed = (options[name] ?? []).map((value) => ({ value, label: value }));
  const made =
    type === "textbox"
      ? new scenes.TextBoxVariable({ name, value: current.value })
      : new scenes.QueryVariable({ name, ...current, isMulti: multi, includeAll, allValue, options: listed });
  if (name in chosen) made.urlSync.updateFromUrl({ [`var-${name}`]: chosen[name] });
  return made;
}

function answer(request) {
  const scene = new scenes.EmbeddedScene({
    $timeRange: new scenes.SceneTimeRange({ from: request.from, to: request.to, timeZone: "utc" }),
    $variables: new scenes.SceneVariableSet({ variables: request.variables.map((each) => variable(each, request)) }),
    body: new scenes.SceneCanvasText({ text: "" }),
  });
  const replace = (text, scoped, format) => scenes.sceneGraph.interpolate(scene, text, scoped, format);
  if ("text" in request) return replace(request.text);

  const frame = data.createDataFrame({ fields: request.fields });
  for (const field of frame.fields) field.display = data.getDisplayProcessor({ field, theme: data.createTheme() });
  const clicked = frame.fields.find((field) => field.name === request.click);
  return data.getLinksSupplier(frame, clicked, {}, replace)({ valueRowIndex: 0 })[0].href;
}

createInterface({ input: process.stdin })
  .on("line", (line) => process.stdout.write(JSON.stringify(answer(JSON.parse(line))) + "\n"))
  .on("close", () => process.exit());
