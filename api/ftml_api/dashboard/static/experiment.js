// One experiment: its state and actions, above its results.

import { download, events, request } from "./api.js";
import {
  badge,
  button,
  coalesced,
  confirmDeletion,
  el,
  empty,
  fill,
  heading,
  pause,
  progressBar,
  trouble,
} from "./dom.js";
import { edit } from "./editor.js";
import { resultsView } from "./results.js";
import {
  counted,
  duration,
  isActive,
  moment,
  pluginText,
  runCounts,
  specText,
  timeLeft,
} from "./words.js";

const REDRAW_MILLISECONDS = 2000;
const DOWNLOADS = [
  ["Results", "results", { csv: "CSV", parquet: "Parquet" }],
  ["Curves", "curves", { csv: "CSV", parquet: "Parquet" }],
  ["Runs", "runs", { csv: "CSV", parquet: "Parquet" }],
  ["Table", "table", { md: "Markdown", tex: "LaTeX" }],
  ["Spec", "spec", { json: "JSON" }],
];

export async function experimentPage(root, signal, id) {
  const path = `experiments/${encodeURIComponent(id)}`;
  const [state, actions, progress] = [
    el("span", { role: "status" }),
    el("div", { class: "actions" }),
    el("div"),
  ];
  const facts = el("p", { class: "muted facts" });
  let view,
    latest,
    nextDraw = 0,
    watching = false;

  // While it runs, a large experiment is redrawn less often, so that watching is no great load.
  const redraw = coalesced(async () => {
    while (isActive(latest) && Date.now() < nextDraw) await pause(0.1);
    const start = Date.now();
    await view.update(latest).catch(trouble);
    nextDraw = Date.now() + Math.max(REDRAW_MILLISECONDS, 3 * (Date.now() - start));
  });

  function show(experiment) {
    latest = experiment;
    if (!view) {
      view = resultsView(path, experiment.spec, signal);
      const toolbar = el("div", { class: "actions" }, actions, downloads(path, view, signal));
      root.append(
        heading(experiment.name ?? "Unnamed", state, toolbar),
        facts,
        progress,
        view.node,
      );
    }
    fill(state, badge(experiment.state));
    fill(
      facts,
      factsOf(experiment).map((fact) => el("span", {}, fact)),
    );
    fill(progress, progressOf(experiment));
    fill(
      actions,
      isActive(experiment) && button("Cancel", () => act("cancel")),
      ["failed", "cancelled"].includes(experiment.state) && button("Retry", () => act("retry")),
      button("Edit a copy", async () => edit(specText(experiment.spec))),
      !isActive(experiment) && button("Delete", remove),
    );
    redraw();
  }

  async function act(verb) {
    const response = await request(`${path}/${verb}`, { method: "POST" });
    show(await response.json());
    watch().catch(trouble);
  }

  async function remove() {
    if (!(await confirmDeletion(`${latest.name ?? id} with its results and models`))) return;
    await request(path, { method: "DELETE" });
    location.hash = "#/";
  }

  async function watch() {
    if (watching) return;
    watching = true;
    for (let lost = false; !signal.aborted && (!latest || isActive(latest));) {
      try {
        for await (const experiment of events(`${path}/events`, signal)) {
          if (lost) trouble(null);
          lost = false;
          show(experiment);
        }
      } catch (error) {
        if (error.status === 404) return fill(root, heading("Not found"), missing());
        lost = true;
        trouble(error);
        await pause(2);
      }
    }
    watching = false;
  }

  await watch();
}

function factsOf({ id, kind, spec, plugins, progress, created_at, started_at, finished_at }) {
  const took =
    started_at &&
    finished_at &&
    `took ${duration((new Date(finished_at) - new Date(started_at)) / 1000)}`;
  const source = spec.data.dataset ?? (spec.data.adversary ? "adversary" : "generated tasks");
  const facts = [
    el("code", {}, id),
    `${kind} on ${source}`,
    counted(progress.total, "run"),
    moment(created_at),
    took,
    ...plugins.map(pluginText),
  ];
  return facts.filter(Boolean);
}

function progressOf(experiment) {
  const { progress, waiting, error } = experiment;
  return [
    isActive(experiment) &&
      el(
        "div",
        { class: "progress" },
        progressBar(progress),
        el("span", {}, `${timeLeft(progress)} · runs: ${runCounts(progress)}`),
      ),
    waiting && el("p", { class: "notice" }, el("strong", {}, "Waiting: "), waiting),
    experiment.state === "cancelled" &&
      el("p", { class: "notice" }, `Runs: ${runCounts(progress)}. Retry goes on with the rest.`),
    progress.failed > 0 &&
      el(
        "p",
        { class: "notice bad" },
        el("strong", {}, `${counted(progress.failed, "run")} failed. `),
        "First error: ",
        el("span", { class: "wrap" }, error),
      ),
  ];
}

function downloads(path, view, signal) {
  const rows = DOWNLOADS.map(([title, content, formats]) => {
    const save = (format) =>
      download(`${path}/export`, { content, format, ...(content === "table" && view.ranking()) });
    const buttons = Object.entries(formats).map(([format, name]) =>
      button(name, () => save(format), { class: "small", "aria-label": `${title} as ${name}` }),
    );
    return el("div", {}, el("span", {}, title), buttons);
  });
  const summary = el("summary", { class: "button" }, "Download");
  const menu = el("details", { class: "menu" }, summary, el("div", { class: "menu-items" }, rows));
  const closeFromOutside = (event) => (menu.open &&= menu.contains(event.target));
  addEventListener("pointerdown", closeFromOutside, { signal });
  menu.addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    menu.open = false;
    summary.focus();
  });
  return menu;
}

function missing() {
  const link = el("a", { href: "#/" }, "See all experiments");
  return el(
    "div",
    { class: "card" },
    empty(el("p", {}, "This experiment does not exist, or was deleted."), link),
  );
}
