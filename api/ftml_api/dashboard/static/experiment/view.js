// Following an experiment, and the choices of the address, each held to what it has.

import { chosen } from "../core/address.js";
import { meaningOfMethod, meaningOfMetric } from "../core/glossary.js";
import { useGet } from "../core/live.js";
import { isActive } from "../core/words.js";
import { Picker } from "../parts/controls.js";
import { html } from "../vendor/preact.js";

/**
 * An ended experiment is asked about too, since someone may retry, extend or delete it. `live`
 * holds the options that load something of it again whenever its runs have moved.
 */
export function useExperiment(id) {
  const path = id && `experiments/${encodeURIComponent(id)}`;
  const found = useGet(path, {}, { every: (last) => (last && isActive(last) ? 1 : 3) });
  const { state, finished_at, progress: { total, fraction, failed } = {} } = found.data ?? {};
  const version = found.data && [state, finished_at, total, fraction, failed].join();
  return { path, found, live: { version, paced: isActive({ state }) } };
}

export function choicesOf(view, { spec }, { points, methods, curves, finals, bounded }) {
  const names = (metrics) => metrics.map(({ name }) => name);
  const labels = methods.map(({ label }) => label);
  const swept = points.length > 1;
  const point = swept ? chosen(view, "point", [...points.keys()], points.length - 1) : null;
  const metric = chosen(view, "metric", names(finals));
  return {
    point,
    metric,
    curve: chosen(view, "curve", names(curves)),
    bound: chosen(view, "bound", names(bounded)),
    against: swept ? chosen(view, "against", Object.keys(spec.sweep)) : null,
    method: labels.filter((label) => view.getAll("method").includes(label)),
    table: {
      // With no metric named, the table has the other main ones beside the first.
      metric: metric === finals[0]?.name ? null : metric,
      baseline: chosen(view, "baseline", labels, null),
      point: view.has("all") ? null : point,
    },
  };
}

export const PointPicker = ({ contents, choices }) => html`<${Picker} label="Sweep point"
  name="point" value=${choices.point} options=${[...contents.points.entries()]} />`;

export const MetricPicker = ({ metrics, ...picker }) =>
  html`<${Picker} options=${metrics.map(({ name, title }) => [name, title])} ...${picker} />`;

/** Gives a function from a method's label to what it does. A plug-in's docstring says that. */
export function useMethodMeanings({ kind, spec, plugins }) {
  const installed = useGet(plugins.length > 0 && "plugins").data?.items ?? [];
  const methods = [...installed, ...plugins].filter(({ role }) => role.endsWith("method"));
  return (label) => {
    const { type } = spec.methods.find((method) => method.label === label) ?? {};
    const { source, description = "" } = methods.find(({ name }) => name === type) ?? {};
    const means = source ? `${description} A plug-in from ${source}.` : meaningOfMethod(kind, type);
    return means && (label === type ? means : `A run of ${type}. ${means}`);
  };
}

export const metricMeaning = (name) =>
  name && (meaningOfMetric(name) ?? "The method reports this itself.");
