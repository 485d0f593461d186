// What an experiment found: in a sentence, in charts and in a ranking.

import { choose, link } from "../core/address.js";
import { useGet } from "../core/live.js";
import { Check, Picker, plainly } from "../parts/controls.js";
import { Card, Loaded, Prose } from "../parts/layout.js";
import { html } from "../vendor/preact.js";
import { Bounds, Curves, Finals } from "./charts.js";
import { Legend } from "./legend.js";
import { Ranking } from "./ranking.js";
import { PointPicker, useMethodMeanings } from "./view.js";

export function Results(shared) {
  const { experiment, path, live, view, contents, choices } = shared;
  const ranked = useGet(`${path}/table`, choices.table, live);
  const meaningOf = useMethodMeanings(experiment);
  const modelLink = (run) => link(["experiments", experiment.id, "model"], { run }, view);
  const legend = html`<${Legend} looks=${contents.methods} shown=${choices.method}
    rows=${ranked.data?.rows ?? []} meaningOf=${meaningOf} />`;
  const ranking = html`<${Card} title="Ranking" controls=${html`<${Comparing} ...${shared} />`}>
    <${Loaded} from=${ranked}>
      ${(table) => html`<${Ranking} ...${{ table, meaningOf, modelLink }} />`}
    <//>
  <//>`;
  const point = html`<div class="controls"><${PointPicker} ...${shared} /></div>`;

  if (!(experiment.spec.data.target_column && experiment.spec.evaluate))
    return html`${point}${legend}
      <div class="pair"><${Curves} ...${shared} /><${Finals} ...${shared} /></div>
      ${ranking}<${Bounds} ...${shared} />`;

  // Held-out tasks of a table are about prediction, so regret waits until it is asked for.
  const open = view.has("learning");
  return html`${point}<${Summary} ...${shared} modelLink=${modelLink} />
    ${legend}<${Finals} ...${shared} />${ranking}
    <details open=${open} onToggle=${({ target }) => choose({ learning: target.open && "shown" })}>
      <summary>How the methods learned, task by task</summary>
      ${open && html`<div class="pair"><${Curves} ...${shared} /><${Bounds} ...${shared} /></div>`}
    </details>`;
}

function Comparing({ view, contents, choices }) {
  const labels = contents.methods.map(({ label }) => label);
  const showAll = (on) => choose({ all: on && "points" });
  return html`
    ${choices.point !== null &&
    html`<${Check} checked=${view.has("all")} onCheck=${showAll}>All points<//>`}
    ${labels.length > 1 && html`<${Picker} label="Compare with" name="baseline"
      value=${choices.table.baseline} options=${[["", "none"], ...plainly(labels)]} />`}`;
}

function Summary({ path, live, choices, modelLink }) {
  const found = useGet(`${path}/summary`, { point: choices.point }, live);
  const content = ({ sentences, run }) => html`
    <p class="summary"><${Prose} text=${sentences.join(" ") || "No run has succeeded yet."} /></p>
    ${run !== null && html`<div class="actions">
      <a class="button primary" href=${modelLink(run)}>See the model and predict</a>
    </div>`}`;
  return html`<${Card} title="What it means"><${Loaded} from=${found}>${content}<//><//>`;
}
