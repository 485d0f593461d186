// Two experiments side by side: the differences of their results, and both in one chart.

import { choose } from "../core/address.js";
import { download } from "../core/api.js";
import { useGet, useList } from "../core/live.js";
import { counted, digits, hasEnded, moment, nameOf, runCounts } from "../core/words.js";
import { Curves, Finals } from "../experiment/charts.js";
import { Ranking } from "../experiment/ranking.js";
import { PointPicker, choicesOf, useExperiment, useMethodMeanings } from "../experiment/view.js";
import { Button, Field } from "../parts/controls.js";
import { Badge, Card, ExperimentLink, Heading, Loaded, Notes, Notice } from "../parts/layout.js";
import { html } from "../vendor/preact.js";

const RECENT = 200;

export function ComparePage({ view }) {
  const [a, b] = [useExperiment(view.get("a")), useExperiment(view.get("b"))];
  const recent = useList("experiments", {}, RECENT).data?.items ?? [];
  const ready = [a, b].every(({ found }) => found.data && !found.stale);
  return html`<${Heading} title="Two experiments">
      <${Button} action=${() => choose({ a: view.get("b"), b: view.get("a") })}>Swap<//>
    <//>
    <div class="pair">
      <${Side} name="a" label="This experiment" ...${a.found} recent=${recent} />
      <${Side} name="b" label="The other" ...${b.found} recent=${recent} />
    </div>
    ${ready && view.has("check") && html`<${Agreement} path=${a.path} again=${b.found.data} />`}
    ${ready && html`<${Both} key=${a.path + b.path} a=${a} b=${b} view=${view} />`}`;
}

function Side({ name, label, data, error, recent }) {
  const offered = data && !recent.some(({ id }) => id === data.id) ? [data, ...recent] : recent;
  const option = (one) =>
    html`<option value=${one.id}>${nameOf(one)} · ${moment(one.created_at)} · ${one.id}</option>`;
  return html`<div class="card stack">
    <${Field} as="select" label=${label} value=${data?.id ?? ""}
      error=${error?.status > 0 && error.message}
      onChange=${(event) => choose({ [name]: event.target.value, check: null })}>
      <option value="">choose…</option>
      ${offered.map(option)}
    <//>
    ${data && html`<div class="state">
      <${ExperimentLink} experiment=${data} /><${Badge} state=${data.state} />
      <span class="muted">${data.owner} · runs: ${runCounts(data.progress)}</span>
    </div>`}
  </div>`;
}

/** Whether an experiment that was run `again` gave the same numbers, seed by seed. */
function Agreement({ path, again }) {
  const found = useGet(hasEnded(again) && `${path}/differences/${again.id}`);
  if (!hasEnded(again)) return html`<${Notice} tone="calm">It is being run again.<//>`;
  function content({ agrees, tolerance, runs, metrics, mismatches, changes }) {
    const unequal = metrics.filter((one) => one.unequal);
    const gaps = unequal.map((one) => `${one.metric} differs by up to ${digits(one.largest)}.`);
    const verdict = unequal.length ? `agree to within ${tolerance}` : "are identical";
    return html`<${Notice} tone=${agrees ? "good" : "bad"}>
      <strong>The results of ${counted(runs, "run")} ${agrees ? verdict : "differ"}.</strong>
      <${Notes} notes=${[...gaps, ...mismatches, ...changes]} />
    <//>`;
  }
  return html`<${Loaded} from=${found}>${content}<//>`;
}

function Both({ a, b, view }) {
  const [experiment, other, path] = [a.found.data, b.found.data.id, a.path];
  const live = { version: a.live.version + b.live.version, paced: a.live.paced || b.live.paced };
  const [ours, theirs] = [a, b].map((side) => useGet(`${side.path}/contents`, {}, live));
  const meanings = [a, b].map((side) => useMethodMeanings(side.found.data));
  const contents = ours.data && theirs.data && inCommon(ours.data, theirs.data);
  const choices = contents && choicesOf(view, experiment, contents);
  const query = { other, metric: choices?.metric };
  const ranked = useGet(contents && `${path}/table`, query, live);
  if (!contents) return html`<${Loaded} from=${ours.data ? theirs : ours} />`;

  const shared = { experiment, other, path, live, contents, choices };
  const save = (format) => download(`${path}/export`, { ...query, content: "table", format });
  const content = (table) => html`
    <${Ranking} table=${table} meaningOf=${(label) => meanings[0](label) ?? meanings[1](label)} />
    <div class="actions saving">
      <${Button} class="small" action=${() => save("md")}>Markdown<//>
      <${Button} class="small" action=${() => save("tex")}>LaTeX<//>
    </div>`;
  return html`<${Card} title="Differences"><${Loaded} from=${ranked}>${content}<//><//>
    ${ranked.data && html`<div class="controls"><${PointPicker} ...${shared} /></div>
      <div class="pair"><${Curves} ...${shared} /><${Finals} ...${shared} /></div>`}`;
}

function inCommon(ours, theirs) {
  const both = (kind) => ours[kind].filter(({ name }) => theirs[kind].some((m) => m.name === name));
  return { ...ours, finals: both("finals"), curves: both("curves") };
}
