// Predictions with intervals for uploaded rows. The server reads the files and stores nothing.

import { choose, chosen } from "../core/address.js";
import { download, read } from "../core/api.js";
import { useLoaded } from "../core/live.js";
import { count, digits } from "../core/words.js";
import { Button, Field } from "../parts/controls.js";
import { Card, Loaded, Notes, Table } from "../parts/layout.js";
import { ReadingOptions, causesFor, formData } from "../parts/reading.js";
import { html, useState } from "../vendor/preact.js";

const LEVELS = [0.9, 0.5, 0.8, 0.95, 0.99];

export function Predict({ run, data: { task_column, target_column }, columns, view }) {
  const [files, setFiles] = useState({ picks: 0 });
  const [options, setOptions] = useState({});
  const level = chosen(view, "level", LEVELS);
  const path = `runs/${run.id}/predictions`;
  const post = () => ({
    method: "POST",
    body: formData({ ...options, level, rows: files.rows, examples: files.examples }),
  });
  const found = useLoaded(files.rows && [path, files.picks, options, level], (signal) =>
    read(path, { ...post(), signal }),
  );
  const faults = found.error?.status ? found.error.faults : [];
  const file = (name) => ({
    type: "file",
    error: causesFor(name, faults, ["rows", "examples"]),
    onChange: (event) =>
      setFiles({ ...files, [name]: event.target.files[0], picks: files.picks + 1 }),
  });
  const needed = columns
    ? `A table with the columns ${[task_column, ...columns].filter(Boolean).slice(0, 12).join(", ")}${columns.length > 11 ? " and the rest" : ""}.`
    : "A table with the columns that it was trained on.";

  const content = ({ columns, rows, total, notes }) => html`
    <${Notes} notes=${notes} />
    <div class="actions">
      <${Button} class="primary" action=${() => download(path, { format: "csv" }, post())}>Download the predictions<//>
      ${total > rows.length && html`<span class="muted">These are the first ${count(rows.length)} of ${count(total)} rows.</span>`}
    </div>
    <div class="tall"><${Table} name="Predictions" columns=${predictionsFirst(columns)} rows=${rows} /></div>`;

  return html`<${Card} title="Predict">
    <div class="stack">
      <div class="fields wide">
        <${Field} label="Rows to predict" hint=${needed} ...${file("rows")} />
        <${Field} label="Examples (optional)" ...${file("examples")}
          hint="A few rows of the new task with their ${target_column ?? "target"}, which the model adapts to." />
        <${Field} label="Interval" as="select" value=${level} onChange=${(event) => choose({ level: event.target.value })}
          hint="The share of true values that should fall inside it.">
          ${LEVELS.toSorted().map((share) => html`<option value=${share}>${Math.round(100 * share)}%</option>`)}
        <//>
      </div>
      <${ReadingOptions} values=${options} faults=${faults} onChange=${setOptions} without=${["format", "image_size"]} />
      ${files.rows && !faults.length && html`<${Loaded} from=${found}>${content}<//>`}
    </div>
  <//>`;
}

function predictionsFirst(names) {
  const columns = names.map((title, index) => {
    const added = title.startsWith("prediction");
    const cell = (row) =>
      added && typeof row[index] === "number" ? digits(row[index]) : String(row[index] ?? "");
    return { title, added, numeric: added, cell };
  });
  return columns.toSorted((one, other) => other.added - one.added);
}
