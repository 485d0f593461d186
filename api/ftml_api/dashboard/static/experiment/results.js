// What an experiment found: in a sentence, in charts and in a ranking.

import { choose, link } from "../core/address.js";
import { useGet } from "../core/live.js";
import { Chart } from "../parts/chart.js";
import { Check, Picker, plainly } from "../parts/controls.js";
import { Card, Loaded, Prose } from "../parts/layout.js";
import { html } from "../vendor/preact.js";
import { Legend } from "./legend.js";
import { Ranking } from "./ranking.js";
import { MetricPicker, PointPicker, choicesOf, metricMeaning, useMethodMeanings } from "./view.js";

export const Results = ({ contents, ...rest }) =>
  html`<${Loaded} from=${contents}>${(contents) => html`<${Shown} contents=${contents} ...${rest} />`}<//>`;

function Shown({ experiment, path, live, view, contents }) {
  const { id, spec } = experiment;
  const { point, metric, curve, bound, against, method, table } = choicesOf(
    view,
    experiment,
    contents,
  );
  const ranked = useGet(`${path}/table`, table, live);
  const predicts = Boolean(spec.data.target_column && spec.evaluate);
  const summary = useGet(predicts && `${path}/summary`, { point }, live).data;
  const meaningOf = useMethodMeanings(experiment);

  const chart = (
    title,
    kind,
    drawn,
    controls,
    more,
  ) => html`<${Chart} title=${title} bare live=${live}
    path="${path}/figure" query=${{ kind, metric: drawn, point, method, ...more }} controls=${controls}
    about=${(kind === "final" || drawn !== metric) && metricMeaning(drawn)} labelled=${kind === "final" && !against} />`;
  const finals = chart(
    "Final results",
    "final",
    metric,
    html`
    <${MetricPicker} label="Metric" name="metric" value=${metric} metrics=${contents.finals} />
    <${Picker} label="Against" name="against" value=${against} options=${plainly(Object.keys(spec.sweep))} />`,
    { against },
  );
  const curves = chart(
    "Curves",
    "curves",
    curve,
    html`<${MetricPicker} label="Curve" name="curve" value=${curve} metrics=${contents.curves} />`,
  );
  const bounds =
    bound &&
    chart(
      "Bounds",
      "bounds",
      bound,
      html`<${MetricPicker} label="Bounds on" name="bound" value=${bound} metrics=${contents.bounded} />`,
    );

  const baselines = [["", "none"], ...plainly(contents.methods.map(({ label }) => label))];
  const controls = html`
    ${point !== null && html`<${Check} checked=${view.has("all")} onCheck=${(on) => choose({ all: on && "points" })}>All points<//>`}
    ${baselines.length > 2 && html`<${Picker} label="Compare with" name="baseline" value=${table.baseline} options=${baselines} />`}`;
  const modelLink = (run) => link(["experiments", id, "model"], { run }, view);
  const ranking = html`<${Card} title="Ranking" controls=${controls}>
    <${Loaded} from=${ranked}>
      ${(found) => html`<${Ranking} table=${found} meaningOf=${meaningOf} modelLink=${modelLink} />`}
    <//>
  <//>`;

  // A table's first result is about prediction, so regret and its bounds wait until asked for.
  const theory = html`<details open=${view.has("learning")}
    onToggle=${({ target }) => choose({ learning: target.open && "shown" })}>
    <summary>How the methods learned, task by task</summary>
    ${view.has("learning") && html`<div class="pair">${curves}${bounds}</div>`}
  </details>`;

  return html`
    ${point !== null && html`<div class="controls"><${PointPicker} points=${contents.points} point=${point} /></div>`}
    ${summary?.sentences.length > 0 && html`<${Summary} ...${summary} modelLink=${modelLink} />`}
    <${Legend} looks=${contents.methods} shown=${method} rows=${ranked.data?.rows ?? []} meaningOf=${meaningOf} />
    ${predicts ? [finals, ranking, theory] : [html`<div class="pair">${curves}${finals}</div>`, ranking, bounds]}`;
}

const Summary = ({ sentences, run, modelLink }) => html`<${Card} title="What it means">
  <div class="stack summary">
    <p><${Prose} text=${sentences.join(" ")} /></p>
    ${run !== null && html`<div class="actions"><a class="button primary" href=${modelLink(run)}>See the model and predict</a></div>`}
  </div>
<//>`;
