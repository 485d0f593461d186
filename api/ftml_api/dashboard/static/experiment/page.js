// One experiment: its state and actions, above the tab that the address names.

import { link } from "../core/address.js";
import { useGet } from "../core/live.js";
import {
  counted,
  duration,
  hasEnded,
  isActive,
  moment,
  nameOf,
  pluginText,
  runCounts,
  timeLeft,
  versionText,
} from "../core/words.js";
import {
  Badge,
  ExperimentLink,
  Facts,
  Heading,
  Loaded,
  Missing,
  Notice,
  ProgressBar,
  Prose,
  Tags,
} from "../parts/layout.js";
import { html } from "../vendor/preact.js";
import { Actions } from "./actions.js";
import { Details } from "./details.js";
import { Log } from "./log.js";
import { Model } from "./model.js";
import { Results } from "./results.js";
import { Runs } from "./runs.js";
import { Trials } from "./trials.js";

const TABS = new Map([
  ["", ["Results", Results]],
  ["model", ["Model", Model]],
  ["tuning", ["Tuning", Trials]],
  ["runs", ["Runs", Runs]],
  ["log", ["Log", Log]],
  ["details", ["Details", Details]],
]);

/** An ended experiment is asked about too, since someone may retry, extend or delete it. */
export function useExperiment(id) {
  const path = id && `experiments/${encodeURIComponent(id)}`;
  const found = useGet(path, {}, { every: (last) => (last && isActive(last) ? 1 : 3) });
  const { progress, state, finished_at } = found.data ?? {};
  const version = [
    state,
    finished_at,
    progress?.total,
    progress?.fraction,
    progress?.failed,
  ].join();
  return { path, found, live: { version, paced: Boolean(found.data && isActive(found.data)) } };
}

export function ExperimentPage({ id, tab, view }) {
  const { path, found, live } = useExperiment(id);
  if (found.error?.status === 404) return html`<${Missing} what="This experiment" />`;
  const content = (experiment) => html`<${Opened} ...${{ experiment, path, live, tab, view }} />`;
  return html`<${Loaded} from=${found}>${content}<//>`;
}

function Opened({ experiment, path, live, tab, view }) {
  const { id, spec } = experiment;
  const source = spec.data.dataset && `datasets/${encodeURIComponent(spec.data.dataset)}`;
  const dataset = useGet(source).data;
  const contents = useGet(`${path}/contents`, {}, live);
  const shared = { experiment, dataset, path, live, view, contents };
  const current = TABS.has(tab) ? tab : "";
  const offered = [...TABS].filter(([name]) => name !== "tuning" || spec.tune);
  const entry = ([name, [title]]) => html`<a aria-current=${name === current ? "page" : null}
    href=${link(["experiments", id, name].filter(Boolean), {}, view)}>${title}</a>`;
  return html`
    <${Heading} title=${nameOf(experiment)} />
    <${Actions} ...${shared} />
    <div class="state">
      <span role="status"><${Badge} state=${experiment.state} /></span>
      <${Tags} tags=${experiment.tags} />
      <${Facts} facts=${factsOf(experiment, dataset)} />
    </div>
    ${experiment.notes && html`<p class="wrap">${experiment.notes}</p>`}
    <${Progress} ...${experiment} />
    <nav class="tabs" aria-label="Parts of the experiment">${offered.map(entry)}</nav>
    <${TABS.get(current)[1]} ...${shared} />`;
}

function factsOf(experiment, dataset) {
  const { id, kind, owner, priority, origin, spec, plugins, progress, created_at, seconds } =
    experiment;
  return [
    html`<code>${id}</code>`,
    html`${kind} on <${Source} ...${spec.data} versions=${dataset?.versions ?? []} />`,
    counted(progress.total, "run"),
    `${origin ? "imported" : "submitted"} by ${owner}, ${moment(created_at)}`,
    priority && `priority ${priority}`,
    hasEnded(experiment) && seconds > 0 && `took ${duration(seconds)}`,
    ...plugins.map(pluginText),
  ];
}

function Source({ dataset, hash, adversary, versions }) {
  if (!dataset) return adversary ? "an adversary's tasks" : "generated tasks";
  const own = versions.findIndex((version) => version.hash === hash);
  return html`<a href=${link(["data", dataset], { version: hash })}>${dataset}</a>
    ${versions.length > 1 && own >= 0 && `, ${own ? "the earlier" : "the latest"} version of ${versionText(versions[own])}`}`;
}

function Progress({ id, state, progress, waiting, behind, error }) {
  const resumed = { cancelled: "Retry", paused: "Resume" }[state];
  return html`
    ${
      isActive({ state }) &&
      html`<div class="progress">
      <${ProgressBar} ...${progress} /><span>${timeLeft(progress)} · runs: ${runCounts(progress)}</span>
    </div>`
    }
    ${
      waiting &&
      html`<${Notice} tone=${behind && "calm"}>
      <strong>Waiting: </strong><${Prose} text=${waiting} />
      ${behind?.running.slice(0, 3).map((other) => html`<${Running} key=${other} id=${other} />`)}
    <//>`
    }
    ${resumed && html`<${Notice}>Runs: ${runCounts(progress)}. ${resumed} goes on with the rest.<//>`}
    ${
      progress.failed > 0 &&
      html`<${Notice} tone="bad">
      <a href=${link(["experiments", id, "runs"], { state: "failed" })}>${counted(progress.failed, "run")} failed</a>.
      First error: <span class="wrap">${error}</span>
    <//>`
    }`;
}

function Running({ id }) {
  const { data } = useGet(`experiments/${id}`, {}, { every: 5 });
  return (
    data &&
    html`<p><${ExperimentLink} experiment=${data} /> (${data.owner}): ${timeLeft(data.progress)}</p>`
  );
}
