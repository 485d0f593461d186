// The choices of the address, each held to what the experiment has.

import { chosen } from "../core/address.js";
import { meaningOfMethod, meaningOfMetric } from "../core/glossary.js";
import { useGet } from "../core/live.js";
import { Picker } from "../parts/controls.js";
import { html } from "../vendor/preact.js";

export function choicesOf(view, { spec }, { points, methods, curves, finals, bounded }) {
  const names = (metrics) => metrics.map(({ name }) => name);
  const labels = methods.map(({ label }) => label);
  const metric = chosen(view, "metric", names(finals));
  const point =
    points.length > 1 ? chosen(view, "point", [...points.keys()], points.length - 1) : null;
  const baseline = chosen(view, "baseline", labels, null);
  return {
    point,
    metric,
    curve: chosen(view, "curve", names(curves)),
    bound: chosen(view, "bound", names(bounded)),
    against: points.length > 1 ? chosen(view, "against", Object.keys(spec.sweep)) : null,
    method: labels.filter((label) => view.getAll("method").includes(label)),
    // With no metric named, the table has the other main ones beside the first.
    table: {
      metric: metric === finals[0]?.name ? null : metric,
      baseline,
      point: view.has("all") ? null : point,
    },
  };
}

export const PointPicker = ({ points, point }) =>
  html`<${Picker} label="Sweep point" name="point" value=${point} options=${[...points.entries()]} />`;

export const MetricPicker = ({ metrics, ...picker }) =>
  html`<${Picker} options=${metrics.map(({ name, title }) => [name, title])} ...${picker} />`;

/** Gives a function from a method's label to what it does. A plug-in's own docstring says that. */
export function useMethodMeanings({ kind, spec, plugins }) {
  const installed = useGet(plugins.length > 0 && "plugins").data?.items ?? [];
  return (label) => {
    const { type } = spec.methods.find((method) => method.label === label) ?? {};
    const plugin = [...installed, ...plugins].find(
      ({ role, name }) => role.endsWith("method") && name === type,
    );
    const means = plugin
      ? `${plugin.description ?? ""} A plug-in from ${plugin.source}.`
      : meaningOfMethod(kind, type);
    return means && (label === type ? means : `A run of ${type}. ${means}`);
  };
}

export const metricMeaning = (name) =>
  name && (meaningOfMetric(name) ?? "The method reports this itself.");
