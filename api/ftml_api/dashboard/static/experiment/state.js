// Where an experiment stands: its facts, its progress, and what it waits for or failed on.

import { link } from "../core/address.js";
import { datasetPath } from "../core/api.js";
import { useGet } from "../core/live.js";
import * as words from "../core/words.js";
import { Badge, ExperimentLink, Facts, Notice, ProgressBar, Prose, Tags } from "../parts/layout.js";
import { html } from "../vendor/preact.js";

export function State({ experiment }) {
  const { id, state, tags, notes, progress, waiting, behind, error } = experiment;
  const [runs, verb] = [words.runCounts(progress), { cancelled: "Retry", paused: "Resume" }[state]];
  const failed = link(["experiments", id, "runs"], { state: "failed" });
  return html`
    <div class="state">
      <span role="status"><${Badge} state=${state} /></span>
      <${Tags} tags=${tags} />
      <${Facts} facts=${factsOf(experiment)} />
    </div>
    ${notes && html`<p class="wrap">${notes}</p>`}
    ${words.isActive(experiment) && html`<div class="progress">
      <${ProgressBar} ...${progress} /><span>${words.timeLeft(progress)} · runs: ${runs}</span>
    </div>`}
    ${waiting && html`<${Notice} tone=${behind && "calm"}>
      <strong>Waiting: </strong><${Prose} text=${waiting} />
      ${behind?.running.slice(0, 3).map((other) => html`<${Running} key=${other} id=${other} />`)}
    <//>`}
    ${verb && html`<${Notice}>Runs: ${runs}. ${verb} goes on with the rest.<//>`}
    ${progress.failed > 0 && html`<${Notice} tone="bad">
      <a href=${failed}>${words.counted(progress.failed, "run")} failed</a>.
      First error: <span class="wrap">${error}</span>
    <//>`}`;
}

function factsOf(experiment) {
  const { id, kind, owner, priority, origin, spec, plugins, progress, seconds } = experiment;
  return [
    html`<code>${id}</code>`,
    html`${kind} on <${Source} ...${spec.data} />`,
    words.counted(progress.total, "run"),
    `${origin ? "imported" : "submitted"} by ${owner}, ${words.moment(experiment.created_at)}`,
    priority && `priority ${priority}`,
    words.hasEnded(experiment) && seconds > 0 && `took ${words.duration(seconds)}`,
    ...plugins.map(words.pluginText),
  ];
}

function Source({ dataset, hash, adversary }) {
  const versions = useGet(dataset && datasetPath(dataset), {}, { every: 30 }).data?.versions ?? [];
  if (!dataset) return adversary ? "an adversary's tasks" : "generated tasks";
  const own = versions.length > 1 && versions.find((version) => version.hash === hash);
  const which = own === versions[0] ? "latest" : "earlier";
  return html`<a href=${link(["data", dataset], { version: hash })}>${dataset}</a>
    ${own && `, the ${which} version of ${words.versionText(own)}`}`;
}

function Running({ id }) {
  const { data } = useGet(`experiments/${id}`, {}, { every: 5 });
  if (!data) return null;
  return html`<p><${ExperimentLink} experiment=${data} />: ${words.timeLeft(data.progress)}</p>`;
}
