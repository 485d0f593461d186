// One run's model: predictions from it, what it learned, and how to take it elsewhere.

import { download } from "../core/api.js";
import { meaningOfColumn } from "../core/glossary.js";
import { useGet } from "../core/live.js";
import { theme } from "../core/theme.js";
import { digits, settingsText } from "../core/words.js";
import { Drawing } from "../parts/chart.js";
import { Button, Picker, ShowMore, listLength } from "../parts/controls.js";
import { Card, Empty, Loaded, Prose, Table } from "../parts/layout.js";
import { html, useState } from "../vendor/preact.js";
import { Predict } from "./predict.js";
import { PointPicker, useMethodMeanings } from "./view.js";

/** Of the run that the address names, or else of the best method. */
export function Model({ experiment, path, live, view, contents, choices }) {
  const ranked = useGet(`${path}/table`, { ...choices.table, point: choices.point }, live);
  const rows = ranked.data?.rows.filter((row) => row.model_run) ?? [];
  const id = parseInt(view.get("run")) || rows[0]?.model_run;
  const found = useGet(id && `runs/${id}`, {}, live);
  const meaningOf = useMethodMeanings(experiment);
  const options = rows.map((row) => [row.model_run, row.method + (row.best ? " (best)" : "")]);
  if (id && !options.some(([run]) => run === id)) options.push([id, `run ${id}`]);
  const none = html`<div class="card">
    <${Empty}>There is no model${live.paced ? " yet" : ""}.<//>
  </div>`;

  function content(run) {
    if (!run.has_model || run.experiment_id !== experiment.id) return none;
    const where = settingsText({ seed: run.seed, ...run.point });
    return html`<p><strong>${run.method}</strong>, at ${where}. ${meaningOf(run.method)}</p>
      ${experiment.kind === "regret" &&
      html`<${OnRows} key=${run.id} run=${run.id} data=${experiment.spec.data} view=${view} />`}
      <${Elsewhere} key="file ${run.id}" run=${run.id} kind=${experiment.kind} />`;
  }

  return html`<div class="controls">
      ${!view.has("run") && html`<${PointPicker} contents=${contents} choices=${choices} />`}
      <${Picker} label="Model of" name="run" value=${id} options=${options} />
    </div>
    ${id || !ranked.data ? html`<${Loaded} from=${id ? found : ranked}>${content}<//>` : none}`;
}

function OnRows({ run, data, view }) {
  const found = useGet(`runs/${run}/explain`, { theme: theme.use() });
  const content = (explained) => html`<${Learned} ...${explained} view=${view} />`;
  return html`<${Predict} run=${run} data=${data} columns=${found.data?.columns} view=${view} />
    <${Card} title="What it learned"><${Loaded} from=${found}>${content}<//><//>`;
}

function Learned({ sentences, coefficients, figure, view }) {
  const most = listLength(view, 50);
  const has = (name) => coefficients.some((row) => row[name] != null);
  const number = (title, cell) => ({ title, cell, numeric: true, means: meaningOfColumn(title) });
  const columns = [
    { title: "Term", lead: true, cell: (row) => row.term },
    has("class") && { title: "Class", cell: (row) => row.class },
    number("Effect", (row) => digits(row.estimate)),
    has("low") && number("95% interval", (row) => `${digits(row.low)} to ${digits(row.high)}`),
    has("spread") && number("Between tasks", (row) => digits(row.spread)),
  ];
  return html`<p><${Prose} text=${sentences.join(" ")} /></p>
    <${Drawing} spec=${figure} />
    <div class="narrow">
      <${Table} name="Coefficients" columns=${columns} rows=${coefficients.slice(0, most)} />
    </div>
    ${coefficients.length > most && html`<${ShowMore} most=${most} />`}`;
}

function Elsewhere({ run, kind }) {
  const [file, setFile] = useState("MODEL.ftml");
  const save = async () => setFile(await download(`runs/${run}/model`));
  const examples = kind === "fewshot" ? "examples, labels" : "examples";
  const python = `model = ftml.load("${file}")\nmodel.adapt(${examples}).predict(rows)`;
  return html`<${Card} title="Use it elsewhere">
    <div class="stack">
      <p>The model is one file, and needs no server. Give it a few examples, and rows.</p>
      <div class="actions"><${Button} action=${save}>Download the model<//></div>
      <pre class="sample">ftml predict ${file} --examples examples.csv rows.csv</pre>
      <pre class="sample">${python}</pre>
    </div>
  <//>`;
}
