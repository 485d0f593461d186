// An experiment's charts, ranked table, runs and spec.

import { download, get, list } from "./api.js";
import { chartCard } from "./chart.js";
import {
  badge,
  button,
  card,
  coalesced,
  el,
  fill,
  noteList,
  picker,
  showMore,
  table,
  trouble,
} from "./dom.js";
import { count, isActive, pointText, specText } from "./words.js";

const MAX_ROWS = 1000;
const RUNS_PAGE = 10;

export function resultsView(path, spec, signal) {
  const paths = Object.keys(spec.sweep);
  const showingErrors = (work) => () => work().catch(trouble);
  const control = (label, redraw) => picker(label, showingErrors(redraw));
  const point = control("Sweep point", () => drawAll());
  const curveMetric = control("Curve", () => curves.draw());
  const boundMetric = control("Bounds on", () => bounds.draw());
  const finalMetric = control("Metric", () => Promise.all([finals.draw(), rank()]));
  const against = control("Against", () => finals.draw());
  const baseline = control("Compare with", () => rank());
  const everyPoint = el("input", { type: "checkbox", onchange: showingErrors(() => rank()) });
  against.offer(paths.map((name) => [name, name]));
  baseline.offer([["", "none"], ...spec.methods.map(({ label }) => [label, label])]);

  let contents, absent;
  const onePoint = Object.values(spec.sweep).every((values) => values.length === 1);
  const chart = (title, kind, metric, axis) =>
    chartCard(title, [metric.node, axis?.node], `${path}/figure`, signal, {
      query: () => ({ kind, metric: metric.value, point: point.value, against: axis?.value }),
      absent: () => absent,
      labelled: kind === "final" && onePoint,
    });
  const curves = chart("Curves", "curves", curveMetric);
  const finals = chart("Final results", "final", finalMetric, against);
  const bounds = chart("Bounds", "bounds", boundMetric);

  const ranking = () => ({
    metric: finalMetric.value === contents?.finals[0]?.name ? undefined : finalMetric.value,
    baseline: baseline.value,
  });
  const ranks = el("div", { class: "ranking" });
  const rank = coalesced(async () => {
    const found = await get(`${path}/table`, ranking(), signal);
    fill(ranks, rankedTable(found, everyPoint.checked ? null : Number(point.value)));
  });
  const drawAll = () =>
    Promise.all([curves.draw(), finals.draw(), rank(), bounds.node.hidden || bounds.draw()]);

  const failed = runList("Failed runs", `${path}/runs`, { state: "failed" }, paths, signal);
  const runs = runList("Runs", `${path}/runs`, {}, paths, signal);
  const failures = card("Failed runs", [], failed.node);
  const allRuns = folded("Runs and their models", runs.node);
  allRuns.addEventListener("toggle", showingErrors(runs.refresh));
  const everyPointLabel = el(
    "label",
    { class: "picker", hidden: !paths.length },
    everyPoint,
    "All points",
  );
  failures.hidden = bounds.node.hidden = true;

  return {
    ranking,
    node: el(
      "div",
      { class: "stack" },
      el("div", { class: "controls" }, point.node),
      el("div", { class: "pair" }, curves.node, finals.node),
      card("Ranking", [everyPointLabel, baseline.node], ranks),
      failures,
      bounds.node,
      allRuns,
      folded("Spec", el("pre", {}, specText(spec))),
    ),
    async update(experiment) {
      absent = isActive(experiment) ? "Nothing to draw yet." : "Nothing to draw.";
      contents = await get(`${path}/contents`, {}, signal);
      const options = (metrics) => metrics.map(({ name, title }) => [name, title]);
      point.offer(
        contents.points.map((text, number) => [number, text]),
        contents.points.length - 1,
      );
      curveMetric.offer(options(contents.curves));
      boundMetric.offer(options(contents.bounded));
      finalMetric.offer(options(contents.finals));
      bounds.node.hidden = !contents.bounded.length;
      failures.hidden = !experiment.progress.failed;
      await Promise.all([
        drawAll(),
        failures.hidden || failed.refresh(),
        allRuns.open && runs.refresh(),
      ]);
    },
  };
}

function folded(title, content) {
  return el("details", { class: "card" }, el("summary", {}, el("h2", {}, title)), content);
}

/** One sweep point's rows, or with `point` null all of them, each beside its settings. */
function rankedTable({ headers, settings, numeric, bold, rows, caption, notes }, point) {
  const skip = point === null ? 0 : settings;
  const chosen = rows.filter((row) => point === null || row.point === point);
  const shown = chosen.slice(0, MAX_ROWS);
  const look = (index) => {
    const row = shown[index];
    const starts = index > 0 && row.point !== shown[index - 1].point;
    return [row.best && "best", row.failed && "unranked", starts && "starts"]
      .filter(Boolean)
      .join(" ");
  };
  const cells = ({ cells, best }) =>
    cells.map((cell, column) => (best && bold.includes(column) ? el("strong", {}, cell) : cell));
  const where = headers
    .slice(0, skip)
    .map((path, column) => `${path} = ${shown[0].cells[column]}`)
    .join(", ");
  const cut =
    chosen.length > MAX_ROWS &&
    ` These are the first ${count(MAX_ROWS)} rows; a download has them all.`;
  return [
    table(
      "Ranking",
      headers.slice(skip),
      shown.map((row) => cells(row).slice(skip)),
      numeric.map((n) => n - skip),
      look,
    ),
    el("p", { class: "muted caption" }, where && `At ${where}. `, caption, cut),
    noteList(notes),
  ];
}

function runList(name, path, query, paths, signal) {
  const node = el("div");
  const onlyFailed = query.state === "failed";
  const headers = [
    "Run",
    "Method",
    paths.length && "Point",
    "Seed",
    !onlyFailed && "State",
    onlyFailed ? "Error" : "Outcome",
  ];
  const model = (run) =>
    button("Download model", () => download(`runs/${run.id}/model`), {
      class: "small",
      "aria-label": `Model of run ${run.id}`,
    });
  const row = (run) =>
    [
      run.id,
      run.method,
      pointText(run.point),
      run.seed,
      badge(run.state),
      run.error ? el("span", { class: "wrap" }, run.error) : run.has_model && model(run),
    ].filter((_, column) => headers[column]);
  let most = RUNS_PAGE;
  const refresh = coalesced(async () => {
    const { items, more } = await list(path, query, signal, most);
    fill(
      node,
      table(name, headers.filter(Boolean), items.map(row)),
      more && showMore(lengthen),
    );
  });
  function lengthen() {
    most *= 5;
    return refresh();
  }
  return { node, refresh };
}
