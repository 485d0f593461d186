// Files of what is on screen, or of everything on request.

import { download } from "../core/api.js";
import { Button, Check } from "../parts/controls.js";
import { Menu } from "../parts/overlays.js";
import { html, useState } from "../vendor/preact.js";

// As many points as a figure draws of each curve.
const FIGURE_POINTS = 400;
const FRAMES = { csv: "CSV", parquet: "Parquet" };

export function Downloads({ path, choices }) {
  const [everything, setEverything] = useState(false);
  if (!choices) return html`<${Menu} label="Download">Loading…<//>`;
  const { point, metric, curve, method, table } = choices;
  const results = { point: table.point, metric, method };
  const paired = { content: "results", baseline: table.baseline };
  const files = [
    ["Table", { md: "Markdown", tex: "LaTeX" }, table],
    ["Results", FRAMES, results],
    table.baseline && ["Differences", FRAMES, results, paired],
    ["Curves", FRAMES, { metric: curve, point, method, max_points: FIGURE_POINTS }],
    ["Runs", FRAMES, { point: table.point, method }],
    ["Spec", { yaml: "As written", json: "With every default" }],
  ];
  const saver = (title, name, route, query) => html`<${Button} class="small"
    aria-label="${title}: ${name}" action=${() => download(`${path}/${route}`, query)}>${name}<//>`;

  function row([title, formats, shown, always]) {
    const query = { content: title.toLowerCase(), ...(!everything && shown), ...always };
    const one = ([format, name]) => saver(title, name, "export", { ...query, format });
    return html`<div><span>${title}</span>${Object.entries(formats).map(one)}</div>`;
  }

  return html`<${Menu} label="Download">
    <p class="muted">A file holds the point, methods and metric that you have chosen, or:</p>
    <${Check} checked=${everything} onCheck=${setEverything}>Everything<//>
    ${files.filter(Boolean).map(row)}
    <div><span>Bundle</span>${saver("Bundle", "Spec, data, results and models", "bundle")}</div>
  <//>`;
}
