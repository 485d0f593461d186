// One experiment: its state and actions, above the tab that the address names.

import { link } from "../core/address.js";
import { useGet } from "../core/live.js";
import { nameOf } from "../core/words.js";
import { Heading, Loaded, Missing } from "../parts/layout.js";
import { html } from "../vendor/preact.js";
import { Actions } from "./actions.js";
import { Details } from "./details.js";
import { Log } from "./log.js";
import { Model } from "./model.js";
import { Results } from "./results.js";
import { Runs } from "./runs.js";
import { State } from "./state.js";
import { Trials } from "./trials.js";
import { choicesOf, useExperiment } from "./view.js";

const TABS = new Map([
  ["", ["Results", Results]],
  ["model", ["Model", Model]],
  ["tuning", ["Tuning", Trials]],
  ["runs", ["Runs", Runs]],
  ["log", ["Log", Log]],
  ["details", ["Details", Details]],
]);

export function ExperimentPage({ id, tab, view }) {
  const { path, found, live } = useExperiment(id);
  const listed = useGet(`${path}/contents`, {}, live);
  if (found.error?.status === 404) return html`<${Missing} what="This experiment" />`;
  const content = (experiment) =>
    html`<${Opened} ...${{ experiment, listed, path, live, tab, view }} />`;
  return html`<${Loaded} from=${found}>${content}<//>`;
}

function Opened({ experiment, listed, path, live, tab, view }) {
  const { id, spec } = experiment;
  const contents = listed.data;
  const choices = contents && choicesOf(view, experiment, contents);
  const shared = { experiment, path, live, view, contents, choices };
  const current = TABS.has(tab) ? tab : "";
  const offered = [...TABS].filter(([name]) => name !== "tuning" || spec.tune);
  const entry = ([name, [title]]) => html`<a aria-current=${name === current ? "page" : null}
    href=${link(["experiments", id, name].filter(Boolean), {}, view)}>${title}</a>`;
  return html`
    <${Heading} title=${nameOf(experiment)} />
    <${Actions} ...${shared} />
    <${State} experiment=${experiment} />
    <nav class="tabs" aria-label="Parts of the experiment">${offered.map(entry)}</nav>
    <${Loaded} from=${listed}>${() => html`<${TABS.get(current)[1]} ...${shared} />`}<//>`;
}
