// The runs one by one, each with its model or its error.

import { chosen, link } from "../core/address.js";
import { useList } from "../core/live.js";
import { digits, settingsText } from "../core/words.js";
import { Picker, ShowMore, listLength, plainly } from "../parts/controls.js";
import { Badge, Card, Empty, Loaded, Table } from "../parts/layout.js";
import { html } from "../vendor/preact.js";

const PAGE = 50;
const STATES = ["queued", "running", "succeeded", "failed", "cancelled"];

export function Runs({ experiment: { id, spec }, path, live, view, contents }) {
  const labels = spec.methods.map(({ label }) => label);
  const query = {
    state: chosen(view, "state", STATES, ""),
    method: chosen(view, "of", labels, ""),
  };
  const most = listLength(view, "show", PAGE);
  const found = useList(`${path}/runs`, query, most, live);
  const main =
    contents.data?.finals.find(({ name }) => name === view.get("metric")) ??
    contents.data?.finals[0];
  const outcome = (run) =>
    run.error
      ? html`<span class="wrap">${run.error}</span>`
      : run.has_model &&
        html`<a href=${link(["experiments", id, "model"], { run: run.id }, view)} aria-label="Model of run ${run.id}">Model</a>`;
  const columns = [
    { title: "Method", lead: true, cell: (run) => run.method },
    { title: "State", lead: true, cell: ({ state }) => html`<${Badge} state=${state} />` },
    { title: "Run", numeric: true, cell: (run) => run.id },
    Object.keys(spec.sweep).length > 0 && {
      title: "Point",
      cell: (run) => settingsText(run.point),
    },
    { title: "Seed", numeric: true, cell: (run) => run.seed },
    main && { title: main.title, numeric: true, cell: (run) => digits(run.metrics[main.name]) },
    { title: "Outcome", cell: outcome },
  ];
  const content = ({ items, more }) =>
    items.length
      ? html`<${Table} name="List of runs" columns=${columns} rows=${items} rowKey=${(run) => run.id} />
          ${more && html`<${ShowMore} name="show" most=${most} />`}`
      : html`<${Empty}>No run fits these filters.<//>`;
  const controls = html`
    <${Picker} label="Method" name="of" value=${query.method} options=${[["", "any"], ...plainly(labels)]} />
    <${Picker} label="State" name="state" value=${query.state} options=${[["", "any"], ...plainly(STATES)]} />`;
  return html`<${Card} title="Runs" controls=${controls}><${Loaded} from=${found}>${content}<//><//>`;
}
