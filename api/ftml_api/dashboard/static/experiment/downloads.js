// Files of what is on screen, or of everything on request.

import { download } from "../core/api.js";
import { Button, Check } from "../parts/controls.js";
import { Menu } from "../parts/overlays.js";
import { html, useState } from "../vendor/preact.js";
import { choicesOf } from "./view.js";

// As many points as a figure draws of each curve.
const FIGURE_POINTS = 400;
const FRAMES = { csv: "CSV", parquet: "Parquet" };

export function Downloads({ experiment, path, view, contents }) {
  const [everything, setEverything] = useState(false);
  if (!contents) return html`<${Menu} label="Download">Loading…<//>`;
  const { point, metric, curve, method, table } = choicesOf(view, experiment, contents);
  const files = [
    ["Table", "table", { md: "Markdown", tex: "LaTeX" }, table],
    ["Results", "results", FRAMES, { ...table, metric, method }],
    ["Curves", "curves", FRAMES, { metric: curve, point, method, max_points: FIGURE_POINTS }],
    ["Runs", "runs", FRAMES, { point: table.point, method }],
    ["Spec", "spec", { yaml: "As written", json: "With every default" }],
  ];
  const row = ([title, content, formats, shown]) => html`<div>
    <span>${title}</span>
    ${Object.entries(formats).map(
      ([format, name]) => html`<${Button} class="small" aria-label="${title}: ${name}"
        action=${() => download(`${path}/export`, { content, format, ...(!everything && shown) })}>${name}<//>`,
    )}
  </div>`;
  return html`<${Menu} label="Download">
    <p class="muted">${everything ? "Every sweep point, method and metric, unthinned." : "The point, methods and metrics that you have chosen."}</p>
    <${Check} checked=${everything} onCheck=${setEverything}>Everything<//>
    ${files.map(row)}
    <div>
      <span>Bundle</span>
      <${Button} class="small" aria-label="Bundle: spec, data, results and models" action=${() => download(`${path}/bundle`)}>
        Spec, data, results and models
      <//>
    </div>
  <//>`;
}
