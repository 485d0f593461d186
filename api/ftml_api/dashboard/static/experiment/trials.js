// A method's tuning: the score against each setting, and every trial.

import { chosen } from "../core/address.js";
import { useList } from "../core/live.js";
import { digits, settingsText } from "../core/words.js";
import { Chart } from "../parts/chart.js";
import { Picker, ShowMore, listLength, plainly } from "../parts/controls.js";
import { Badge, Card, Empty, Loaded, Notice, Prose, Table } from "../parts/layout.js";
import { Term } from "../parts/overlays.js";
import { html } from "../vendor/preact.js";
import { PointPicker, metricMeaning } from "./view.js";

const RANGES = ["uniform", "loguniform", "choice"];
const ABOUT = `A trial tries one choice of settings, and is scored on validation tasks.
  Only the best choice meets the test tasks.`;
const PRUNED = "Stopped early, because it was doing worse than other trials had.";

const ranges = (value) =>
  Object.entries(value instanceof Object ? value : {})
    .map(([key, inner]) => (RANGES.includes(key) ? 1 : ranges(inner)))
    .reduce((sum, count) => sum + count, 0);

const outcome = ({ state, error }) => html`
  <${Term} means=${state === "pruned" && PRUNED}><${Badge} state=${state} /><//>
  ${error && html`<span class="sub">${error}</span>`}`;

export function Trials({ experiment, path, live, view, contents, choices }) {
  const tuned = experiment.spec.methods.filter(ranges);
  const labels = tuned.map(({ label }) => label);
  const query = { point: choices.point, method: chosen(view, "of", labels) };
  const found = useList(`${path}/trials`, query, Infinity, live);
  const most = listLength(view, 100);
  const best = found.data?.items.find((trial) => trial.chosen);
  const means = metricMeaning(found.data?.items[0]?.metric);
  const columns = [
    { title: "Trial", lead: true, cell: (one) => `${one.number}${one.chosen ? " (chosen)" : ""}` },
    { title: "State", lead: true, cell: outcome },
    { title: "Score", numeric: true, means, cell: ({ value }) => digits(value) },
    { title: "Settings", cell: ({ settings }) => settingsText(settings, digits) },
  ];

  function content({ items }) {
    if (!items.length) return html`<${Empty}>No trial has started.<//>`;
    const rows = items.toSorted((one, other) => other.chosen - one.chosen).slice(0, most);
    return html`<${Table} name="List of trials" columns=${columns} rows=${rows}
        rowClass=${(trial) => trial.chosen && "best"} />
      ${items.length > most && html`<${ShowMore} most=${most} />`}`;
  }

  const choice = best && `Chosen for ${best.method}: ${settingsText(best.settings, digits)}. `;
  return html`
    <div class="controls">
      <${PointPicker} contents=${contents} choices=${choices} />
      <${Picker} label="Method" name="of" value=${query.method} options=${plainly(labels)} />
    </div>
    <p><strong>${choice}</strong>${ABOUT}</p>
    ${best?.notes.map((note) => html`<${Notice}><${Prose} text=${note} /><//>`)}
    <${Chart} title="Score against each setting" path="${path}/figure" live=${live} about=${means}
      query=${{ kind: "trials", ...query }} panels=${ranges(tuned[labels.indexOf(query.method)])} />
    <${Card} title="Trials"><${Loaded} from=${found}>${content}<//><//>`;
}
