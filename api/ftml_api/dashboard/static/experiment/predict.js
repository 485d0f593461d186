// Predictions with intervals for uploaded rows. The server reads the files and stores nothing.

import { choose, chosen } from "../core/address.js";
import { download, read } from "../core/api.js";
import { useLoaded } from "../core/live.js";
import { count, digits } from "../core/words.js";
import { Button, Field, FileField } from "../parts/controls.js";
import { Card, Loaded, Notes, Table } from "../parts/layout.js";
import { ReadingOptions, causesFor, formData } from "../parts/reading.js";
import { html, useState } from "../vendor/preact.js";

const LEVELS = [0.5, 0.8, 0.9, 0.95, 0.99];
const NAMED = 12;

export function Predict({ run, data, columns, view }) {
  const [{ picks, ...files }, setFiles] = useState({ picks: 0 });
  const [options, setOptions] = useState({});
  const level = chosen(view, "level", LEVELS, 0.9);
  const path = `runs/${run}/predictions`;
  const post = () => ({ method: "POST", body: formData({ ...options, ...files, level }) });
  const load = (signal) => read(path, { ...post(), signal });
  const found = useLoaded(files.rows && [path, picks, options, level], load);
  const faults = found.error?.status ? found.error.faults : [];
  const file = (name) => ({
    error: causesFor(name, faults, ["rows", "examples"]),
    onPick: ([picked]) => setFiles({ ...files, [name]: picked, picks: picks + 1 }),
  });

  const save = () => download(path, { format: "csv" }, post());
  const content = ({ columns, rows, total, notes }) => html`
    <${Notes} notes=${notes} />
    <div class="actions">
      <${Button} class="primary" action=${save}>Download the predictions<//>
      ${total > rows.length &&
      html`<span class="muted">Below are the first ${rows.length} of ${count(total)} rows.</span>`}
    </div>
    <div class="tall">
      <${Table} name="Predictions" columns=${predictionsFirst(columns, rows)} rows=${rows} />
    </div>`;

  const option = (share) => html`<option value=${share}>${Math.round(100 * share)}%</option>`;
  return html`<${Card} title="Predict">
    <div class="stack">
      <div class="fields wide">
        <${FileField} label="Rows to predict" hint=${needed(data, columns)} ...${file("rows")} />
        <${FileField} label="Examples (optional)" ...${file("examples")}
          hint="Rows that also have ${data.target_column ?? "a target"}. It adapts to them first." />
        <${Field} label="Interval" as="select" value=${level}
          hint="For a number: the share of true values that should fall inside."
          onChange=${(event) => choose({ level: event.target.value })}>${LEVELS.map(option)}<//>
      </div>
      <${ReadingOptions} values=${options} faults=${faults} onChange=${setOptions}
        without=${["format", "image_size"]} />
      ${files.rows && !faults.length && html`<${Loaded} from=${found}>${content}<//>`}
    </div>
  <//>`;
}

function needed({ task_column }, columns) {
  if (!columns) return "A table with the columns that it was trained on.";
  const names = [task_column, ...columns].filter(Boolean);
  const more = names.length > NAMED ? ` and ${names.length - NAMED} more` : "";
  return `A table with the columns ${names.slice(0, NAMED).join(", ")}${more}.`;
}

/** With enough digits to tell an interval's ends apart. A whole number may be a class, and stays. */
function predictionsFirst(names, rows) {
  const [low, high] = ["low", "high"].map((end) => names.indexOf(`prediction_${end}`));
  const precision = (row) =>
    Math.ceil(Math.log10(Math.abs(row[high] / (row[high] - row[low])))) + 2;
  const most = Math.min(15, Math.max(4, ...rows.map(precision).filter(Number.isFinite)));
  const rounded = (value) => typeof value === "number" && !Number.isInteger(value);
  const columns = names.map((title, index) => {
    const added = title.startsWith("prediction");
    const text = (value) => (added && rounded(value) ? digits(value, most) : `${value ?? ""}`);
    return { title, numeric: added, cell: (row) => text(row[index]) };
  });
  return columns.toSorted((one, other) => other.numeric - one.numeric);
}
