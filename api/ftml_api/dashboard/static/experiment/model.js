// One run's model: what it learned, predictions from it, and how to take it elsewhere.

import { download } from "../core/api.js";
import { useGet } from "../core/live.js";
import { theme } from "../core/theme.js";
import { digits, settingsText } from "../core/words.js";
import { Drawing } from "../parts/chart.js";
import { Button, Picker, ShowMore, listLength } from "../parts/controls.js";
import { Card, Empty, Loaded, Prose, Table } from "../parts/layout.js";
import { Term } from "../parts/overlays.js";
import { html, useState } from "../vendor/preact.js";
import { Predict } from "./predict.js";
import { PointPicker, choicesOf, useMethodMeanings } from "./view.js";

export const Model = ({ contents, ...rest }) =>
  html`<${Loaded} from=${contents}>${(contents) => html`<${Choice} contents=${contents} ...${rest} />`}<//>`;

/** The run that the address names, or else the best method's. */
function Choice({ experiment, path, live, view, contents }) {
  const { point, table } = choicesOf(view, experiment, contents);
  const ranked = useGet(`${path}/table`, { metric: table.metric, point }, live);
  const rows = ranked.data?.rows.filter((row) => row.model_run) ?? [];
  const id = parseInt(view.get("run")) || rows[0]?.model_run;
  const found = useGet(id && `runs/${id}`, {}, live);
  const meaningOf = useMethodMeanings(experiment);
  const options = rows.map(({ model_run, method, best }) => [
    model_run,
    best ? `${method} (best)` : method,
  ]);
  if (id && !options.some(([run]) => run === id)) options.push([id, `run ${id}`]);
  const none = html`<div class="card"><${Empty}>There is no model${live.paced ? " yet" : ""}.<//></div>`;

  function content(run) {
    if (!run.has_model) return none;
    const where = settingsText({ seed: run.seed, ...run.point });
    return html`<p>The model of <strong>${run.method}</strong> at ${where}. ${meaningOf(run.method)}</p>
      <${Opened} key=${run.id} run=${run} experiment=${experiment} view=${view} />`;
  }

  return html`<div class="controls">
      ${!view.has("run") && html`<${PointPicker} points=${contents.points} point=${point} />`}
      <${Picker} label="Model of" name="run" value=${id} options=${options} />
    </div>
    ${id || !ranked.data ? html`<${Loaded} from=${id ? found : ranked}>${content}<//>` : none}`;
}

function Opened({ run, experiment: { spec }, view }) {
  const onTable = spec.kind === "regret";
  const explained = useGet(onTable && `runs/${run.id}/explain`, { theme: theme.use() });
  const content = (found) => html`<${Learned} ...${found} view=${view} />`;
  return html`
    ${onTable && html`<${Predict} run=${run} data=${spec.data} columns=${explained.data?.columns} view=${view} />`}
    ${
      onTable &&
      html`<${Card} title="What it learned">
      ${
        explained.error?.status === 422
          ? html`<p class="muted"><${Prose} text=${explained.error.message} /></p>`
          : html`<${Loaded} from=${explained}>${content}<//>`
      }
    <//>`
    }
    <${Elsewhere} run=${run} />`;
}

const explained = (title, means) => ({
  title,
  numeric: true,
  head: html`<${Term} means=${means}>${title}<//>`,
});

function Learned({ sentences, coefficients, figure, view }) {
  const most = listLength(view, "show", 50);
  const has = (name) => coefficients.some((row) => row[name] != null);
  const columns = [
    { title: "Term", lead: true, cell: ({ term }) => term },
    has("class") && { title: "Class", cell: (row) => row.class },
    {
      ...explained(
        "Effect",
        "How the prediction changes with one more unit of this column, in a typical task.",
      ),
      cell: ({ estimate }) => digits(estimate),
    },
    has("low") && {
      ...explained(
        "Interval",
        "How well the data pin that effect down. If it holds 0, the direction is in doubt.",
      ),
      cell: ({ low, high }) => `${digits(low)} to ${digits(high)}`,
    },
    has("spread") && {
      ...explained(
        "Between tasks",
        "How much the effect differs from task to task, as a standard deviation.",
      ),
      cell: ({ spread }) => digits(spread),
    },
  ];
  return html`<p><${Prose} text=${sentences.join(" ")} /></p>
    ${figure && html`<${Drawing} spec=${figure} />`}
    <${Table} name="Coefficients" columns=${columns} rows=${coefficients.slice(0, most)} />
    ${coefficients.length > most && html`<${ShowMore} name="show" most=${most} />`}`;
}

function Elsewhere({ run }) {
  const [file, setFile] = useState("MODEL.ftml");
  return html`<${Card} title="Use it elsewhere">
    <div class="stack">
      <p>The model is one file, and needs no server. Give it a few examples of a new task, and the rows to predict.</p>
      <div class="actions">
        <${Button} action=${async () => setFile(await download(`runs/${run.id}/model`))}>Download the model<//>
      </div>
      <pre class="sample">ftml predict ${file} --examples examples.csv rows.csv</pre>
      <pre class="sample">${`import ftml\n\nmodel = ftml.load("${file}")\nmodel.adapt(examples, targets).predict(rows)`}</pre>
    </div>
  <//>`;
}
