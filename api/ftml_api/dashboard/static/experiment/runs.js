// The runs one by one, each with its model or its error.

import { chosen, link } from "../core/address.js";
import { useList } from "../core/live.js";
import { digits, settingsText } from "../core/words.js";
import { Filter, ShowMore, listLength } from "../parts/controls.js";
import { Badge, Card, Empty, Loaded, Table } from "../parts/layout.js";
import { html } from "../vendor/preact.js";
import { metricMeaning } from "./view.js";

const STATES = ["queued", "running", "succeeded", "failed", "cancelled"];

export function Runs({ experiment, path, live, view, contents, choices: { metric } }) {
  const labels = contents.methods.map(({ label }) => label);
  const [method, state] = [chosen(view, "of", labels, ""), chosen(view, "state", STATES, "")];
  const most = listLength(view, 50);
  const found = useList(`${path}/runs`, { method, state }, most, live);

  function outcome({ id, error, has_model }) {
    if (error) return html`<span class="wrap">${error}</span>`;
    const model = link(["experiments", experiment.id, "model"], { run: id }, view);
    return has_model && html`<a href=${model} aria-label="Model of run ${id}">Model</a>`;
  }

  const columns = [
    { title: "Method", lead: true, cell: (run) => run.method },
    { title: "State", lead: true, cell: (run) => html`<${Badge} state=${run.state} />` },
    { title: "Run", numeric: true, cell: (run) => run.id },
    contents.points.length > 1 && { title: "Point", cell: (run) => settingsText(run.point) },
    { title: "Seed", numeric: true, cell: (run) => run.seed },
    metric && {
      title: contents.finals.find(({ name }) => name === metric).title,
      means: metricMeaning(metric),
      numeric: true,
      cell: (run) => digits(run.metrics[metric]),
    },
    { title: "Outcome", cell: outcome },
  ];

  function content({ items, more }) {
    if (!items.length) return html`<${Empty}>No run fits these filters.<//>`;
    return html`<${Table} name="List of runs" columns=${columns} rows=${items} />
      ${more && html`<${ShowMore} most=${most} />`}`;
  }

  const controls = html`<${Filter} label="Method" name="of" value=${method} values=${labels} />
    <${Filter} label="State" name="state" value=${state} values=${STATES} />`;
  return html`<${Card} title="Runs" controls=${controls}>
    <${Loaded} from=${found}>${content}<//>
  <//>`;
}
