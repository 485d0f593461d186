// The three charts of results. With `other`, they draw that experiment's methods too.

import { Chart } from "../parts/chart.js";
import { Picker, plainly } from "../parts/controls.js";
import { html } from "../vendor/preact.js";
import { MetricPicker, metricMeaning } from "./view.js";

function Figure({ title, kind, metric, against, children, path, live, choices, other }) {
  const query = { kind, metric, against, other, point: choices.point, method: choices.method };
  const about = (kind === "final" || metric !== choices.metric) && metricMeaning(metric);
  return html`<${Chart} title=${title} controls=${children} path="${path}/figure" query=${query}
    live=${live} about=${about} bare=${!other} labelled=${kind === "final" && !against} />`;
}

export function Curves(shared) {
  const { curve } = shared.choices;
  return html`<${Figure} ...${shared} title="Curves" kind="curves" metric=${curve}>
    <${MetricPicker} label="Curve" name="curve" value=${curve} metrics=${shared.contents.curves} />
  <//>`;
}

export function Finals(shared) {
  const { choices: { metric, against }, contents, experiment } = shared;
  const paths = plainly(Object.keys(experiment.spec.sweep));
  return html`<${Figure} ...${shared} title="Final results" kind="final" ...${{ metric, against }}>
    <${MetricPicker} label="Metric" name="metric" value=${metric} metrics=${contents.finals} />
    <${Picker} label="Against" name="against" value=${against} options=${paths} />
  <//>`;
}

export function Bounds(shared) {
  const { choices: { bound }, contents } = shared;
  if (!bound) return null;
  return html`<${Figure} ...${shared} title="Bounds" kind="bounds" metric=${bound}>
    <${MetricPicker} label="Bounds on" name="bound" value=${bound} metrics=${contents.bounded} />
  <//>`;
}
