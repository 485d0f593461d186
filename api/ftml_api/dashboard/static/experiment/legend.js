// One legend for all the charts, which also chooses the methods that they draw.

import { choose } from "../core/address.js";
import { theme } from "../core/theme.js";
import { Button } from "../parts/controls.js";
import { Term } from "../parts/overlays.js";
import { html } from "../vendor/preact.js";

const SHAPES = {
  circle: "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0",
  square: "M-5-5h10v10h-10z",
  diamond: "M0-6L6 0L0 6L-6 0z",
  cross: "M-2-6h4v4h4v4h-4v4h-4v-4h-4v-4h4z",
  "triangle-up": "M0-5L6 5H-6z",
  "triangle-down": "M0 5L6-5H-6z",
  "triangle-right": "M5 0L-5 6V-6z",
  "triangle-left": "M-5 0L5 6V-6z",
};

/** With none `shown`, all are. The ranking's `rows` say whose seeds failed. */
export function Legend({ looks, shown, rows, meaningOf }) {
  const dark = theme.use() === "dark";
  const on = shown.length ? shown : looks.map(({ label }) => label);
  const show = (labels) => choose({ method: labels.length < looks.length ? labels : null });
  const several = looks.length > 1;

  function entry({ label, shape, colour, dark_colour }) {
    const checked = on.includes(label);
    const failed = rows.reduce((sum, row) => sum + (row.method === label ? row.failed : 0), 0);
    const toggle = () => show(checked ? on.filter((other) => other !== label) : [...on, label]);
    return html`<li key=${label}>
      ${several && html`<input type="checkbox" aria-label="Show ${label}"
        checked=${checked} onChange=${toggle} />`}
      <svg viewBox="-7 -7 14 14" aria-hidden="true">
        <path d=${SHAPES[shape]} fill=${dark ? dark_colour : colour} />
      </svg>
      <${Term} means=${meaningOf(label)}>${label}<//>
      ${failed > 0 && html`<span class="badge failed">${failed} failed</span>`}
      ${several && html`<button class="only" aria-label="Only ${label}"
        onClick=${() => show([label])}>only</button>`}
    </li>`;
  }

  return html`<ul class="legend" aria-label="Methods">
    ${looks.map(entry)}
    ${shown.length > 0 &&
    html`<li class="all"><${Button} class="small" action=${() => show([])}>Show all<//></li>`}
  </ul>`;
}
