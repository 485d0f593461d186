// Two experiments side by side: the differences of their results, and both in one chart.

import { choose } from "../core/address.js";
import { download } from "../core/api.js";
import { useGet, useList } from "../core/live.js";
import { moment, nameOf, runCounts } from "../core/words.js";
import { useExperiment } from "../experiment/page.js";
import { Ranking } from "../experiment/ranking.js";
import {
  MetricPicker,
  PointPicker,
  choicesOf,
  metricMeaning,
  useMethodMeanings,
} from "../experiment/view.js";
import { Chart } from "../parts/chart.js";
import { Button, Field } from "../parts/controls.js";
import { Badge, Card, ExperimentLink, Heading, Loaded } from "../parts/layout.js";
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
      <${Side} name="a" label="This experiment" found=${a.found} recent=${recent} />
      <${Side} name="b" label="Against" found=${b.found} recent=${recent} />
    </div>
    ${ready && html`<${Both} key=${a.path + b.path} a=${a} b=${b} view=${view} />`}`;
}

function Side({ name, label, found: { data, error }, recent }) {
  const offered = data && !recent.some(({ id }) => id === data.id) ? [data, ...recent] : recent;
  const option = (experiment) =>
    html`<option value=${experiment.id}>${nameOf(experiment)} · ${moment(experiment.created_at)} · ${experiment.id}</option>`;
  return html`<div class="card stack">
    <${Field} as="select" label=${label} value=${data?.id ?? ""} error=${error?.status > 0 && error.message}
      onChange=${(event) => choose({ [name]: event.target.value })}>
      <option value="">choose…</option>
      ${offered.map(option)}
    <//>
    ${
      data &&
      html`<div class="state">
      <${ExperimentLink} experiment=${data} /><${Badge} state=${data.state} />
      <span class="muted">${data.owner} · runs: ${runCounts(data.progress)}</span>
    </div>`
    }
  </div>`;
}

function Both({ a, b, view }) {
  const live = {
    version: `${a.live.version} ${b.live.version}`,
    paced: a.live.paced || b.live.paced,
  };
  const [ours, theirs] = [
    useGet(`${a.path}/contents`, {}, live),
    useGet(`${b.path}/contents`, {}, live),
  ];
  const [ourMeaning, theirMeaning] = [
    useMethodMeanings(a.found.data),
    useMethodMeanings(b.found.data),
  ];
  const common = (kind) =>
    ours.data[kind].filter(({ name }) => theirs.data[kind].some((other) => other.name === name));
  const contents = ours.data &&
    theirs.data && { ...ours.data, finals: common("finals"), curves: common("curves") };
  const { point, metric, curve, against } = contents ? choicesOf(view, a.found.data, contents) : {};
  const other = b.found.data.id;
  const ranked = useGet(contents && `${a.path}/table`, { other, metric }, live);
  if (!contents) return html`<${Loaded} from=${ours.data ? theirs : ours} />`;

  const saver = ([format, name]) => html`<${Button} class="small"
    action=${() => download(`${a.path}/export`, { content: "table", format, other, metric })}>${name}<//>`;
  const content = (table) => html`
    <${Ranking} table=${table} meaningOf=${(label) => ourMeaning(label) ?? theirMeaning(label)} />
    <div class="actions saving">${Object.entries({ md: "Markdown", tex: "LaTeX" }).map(saver)}</div>`;
  return html`
    <${Card} title="Differences" controls=${html`<${MetricPicker} label="Metric" name="metric" value=${metric} metrics=${contents.finals} />`}>
      <${Loaded} from=${ranked}>${content}<//>
    <//>
    ${
      ranked.data &&
      html`
      <div class="controls"><${PointPicker} points=${contents.points} point=${point} /></div>
      <div class="pair">
        <${Chart} title="Curves" path="${a.path}/figure" live=${live} about=${metricMeaning(curve)}
          query=${{ kind: "curves", metric: curve, point, other }}
          controls=${html`<${MetricPicker} label="Curve" name="curve" value=${curve} metrics=${contents.curves} />`} />
        <${Chart} title="Final results" path="${a.path}/figure" live=${live} about=${metricMeaning(metric)}
          query=${{ kind: "final", metric, point, against, other }} labelled=${!against} />
      </div>`
    }`;
}
