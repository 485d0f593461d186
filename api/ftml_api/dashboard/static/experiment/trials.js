// A method's tuning: the score against each setting, and every trial.

import { chosen } from "../core/address.js";
import { useList } from "../core/live.js";
import { digits, settingsText } from "../core/words.js";
import { Chart } from "../parts/chart.js";
import { Picker, ShowMore, listLength, plainly } from "../parts/controls.js";
import { Badge, Card, Empty, Loaded, Notice, Prose, Table } from "../parts/layout.js";
import { Term } from "../parts/overlays.js";
import { html } from "../vendor/preact.js";
import { PointPicker, choicesOf, metricMeaning } from "./view.js";

const PAGE = 100;
const PRUNED = "Stopped early, because it was doing worse than other trials had.";

const hasRange = (value) =>
  value instanceof Object &&
  (["uniform", "loguniform", "choice"].some((kind) => kind in value) ||
    Object.values(value).some(hasRange));

export const Trials = ({ contents, ...rest }) =>
  html`<${Loaded} from=${contents}>${(contents) => html`<${Shown} contents=${contents} ...${rest} />`}<//>`;

function Shown({ experiment, path, live, view, contents }) {
  const labels = experiment.spec.methods.filter(hasRange).map(({ label }) => label);
  const { point } = choicesOf(view, experiment, contents);
  const query = { point, method: chosen(view, "of", labels) };
  const found = useList(`${path}/trials`, query, Infinity, live);
  const most = listLength(view, "show", PAGE);
  const best = found.data?.items.find((trial) => trial.chosen);
  const about = metricMeaning(found.data?.items.find((trial) => trial.metric)?.metric);
  const state = ({ state, error }) => html`
    <${Term} means=${state === "pruned" && PRUNED}><${Badge} state=${state} /><//>
    ${error && html`<span class="sub">${error}</span>`}`;
  const columns = [
    {
      title: "Trial",
      lead: true,
      cell: ({ number, chosen }) => (chosen ? html`<strong>${number} (chosen)</strong>` : number),
    },
    { title: "State", lead: true, cell: state },
    {
      title: "Score",
      numeric: true,
      head: html`<${Term} means=${about}>Score<//>`,
      cell: ({ value }) => digits(value),
    },
    { title: "Settings", cell: ({ settings }) => settingsText(settings, digits) },
  ];
  const content = ({ items }) =>
    items.length
      ? html`<${Table} name="List of trials" columns=${columns} rowClass=${(trial) => trial.chosen && "best"}
            rows=${items.toSorted((one, other) => other.chosen - one.chosen).slice(0, most)} />
          ${items.length > most && html`<${ShowMore} name="show" most=${most} />`}`
      : html`<${Empty}>No trial has started.<//>`;
  return html`
    <div class="controls">
      <${PointPicker} points=${contents.points} point=${point} />
      <${Picker} label="Method" name="of" value=${query.method} options=${plainly(labels)} />
    </div>
    <p>
      ${best && html`<strong>Chosen for ${best.method}: ${settingsText(best.settings, digits)}. </strong>`}
      A trial tries one choice of settings, and is scored on validation tasks. Only the best choice meets the test tasks.
    </p>
    ${best?.notes.map((note) => html`<${Notice}><${Prose} text=${note} /><//>`)}
    <${Chart} title="Score against each setting" path="${path}/figure" query=${{ kind: "trials", ...query }}
      live=${live} about=${about} panelled />
    <${Card} title="Trials"><${Loaded} from=${found}>${content}<//><//>`;
}
