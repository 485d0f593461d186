// The list of experiments.

import { choose, chosen, go, link } from "../core/address.js";
import { send } from "../core/api.js";
import { useList } from "../core/live.js";
import { useAllowed } from "../core/me.js";
import { hasEnded, isActive, moment, nameOf, runCounts, timeLeft } from "../core/words.js";
import {
  Button,
  Check,
  Picker,
  ShowMore,
  listLength,
  plainly,
  useAction,
} from "../parts/controls.js";
import {
  Badge,
  Empty,
  ExperimentLink,
  Heading,
  Loaded,
  ProgressBar,
  Table,
  Tags,
} from "../parts/layout.js";
import { html, useRef } from "../vendor/preact.js";

const PAGE = 50;
const STATES = ["queued", "running", "paused", "succeeded", "failed", "cancelled"];
const KINDS = ["regret", "fewshot"];
const LINKED = { owner: "Owner", tag: "Tag", dataset: "Data set" };

export function ExperimentsPage({ view }) {
  const query = {
    search: view.get("search")?.trim(),
    state: chosen(view, "state", STATES, ""),
    kind: chosen(view, "kind", KINDS, ""),
    ...Object.fromEntries(Object.keys(LINKED).map((name) => [name, view.get(name)])),
  };
  const most = listLength(view, "show", PAGE);
  const every = (page) => (page?.items.some(isActive) ? 2 : 5);
  const found = useList("experiments", query, most, { every });
  const filtered = Object.values(query).some(Boolean);
  const picked = view.getAll("pick");
  const allowed = useAllowed();

  function content({ items, more }) {
    if (!items.length)
      return filtered ? html`<${Empty}>No experiment fits these filters.<//>` : WELCOME;
    return html`<${Table} name="Experiments" columns=${columns(picked)} rows=${items} rowKey=${({ id }) => id} />
      ${more && html`<${ShowMore} name="show" most=${most} />`}`;
  }

  return html`
    <${Heading} title="Experiments">
      <div class="actions">
        <${Button} off=${picked.length !== 2} title="Tick two experiments to see them side by side"
          action=${() => go(["compare"], { a: picked[0], b: picked[1] })}>
          Compare${picked.length === 1 ? ": tick one more" : ""}
        <//>
        ${allowed && html`<${Import} /><a class="button primary" href="#/new">New experiment</a>`}
      </div>
    <//>
    <div class="card stack experiments">
      <div class="controls filters">
        <input type="search" placeholder="Search names, tags, notes and ids" aria-label="Search"
          maxlength="200" value=${view.get("search") ?? ""}
          onInput=${(event) => choose({ search: event.target.value })} />
        <${Picker} label="State" name="state" value=${query.state} options=${[["", "any"], ...plainly(STATES)]} />
        <${Picker} label="Kind" name="kind" value=${query.kind} options=${[["", "any"], ...plainly(KINDS)]} />
        ${Object.entries(LINKED).map(
          ([name, label]) =>
            query[name] &&
            html`<${Button} class="wraps" title="Remove this filter" action=${() => choose({ [name]: null })}>
              ${label}: ${query[name]} ✕
            <//>`,
        )}
      </div>
      <${Loaded} from=${found}>${content}<//>
    </div>`;
}

function columns(picked) {
  const pick = (id, on) =>
    choose({ pick: on ? [...picked.slice(-1), id] : picked.filter((other) => other !== id) });
  const name = (experiment) => html`<div class="ticked">
    <${Check} aria-label="Compare ${nameOf(experiment)}" checked=${picked.includes(experiment.id)}
      onCheck=${(on) => pick(experiment.id, on)} />
    <div>
      <${ExperimentLink} experiment=${experiment} /> <${Tags} tags=${experiment.tags} />
      <span class="sub"><code>${experiment.id}</code> · ${experiment.kind}</span>
    </div>
  </div>`;
  return [
    { title: "Name", lead: true, cell: name },
    { title: "State", lead: true, cell: ({ state }) => html`<${Badge} state=${state} />` },
    { title: "Runs", cell: (experiment) => html`<${Runs} experiment=${experiment} />` },
    { title: "Owner", cell: ({ owner }) => html`<a href=${link([], { owner })}>${owner}</a>` },
    { title: "Created", cell: ({ created_at }) => html`<time>${moment(created_at)}</time>` },
  ];
}

function Runs({ experiment }) {
  const { state, progress, waiting } = experiment;
  const running =
    state === "running" && html`<${ProgressBar} ...${progress} />${timeLeft(progress)}`;
  return html`${runCounts(progress)}
    ${!hasEnded(experiment) && html`<span class="sub">${waiting ?? running}</span>`}`;
}

function Import() {
  const input = useRef();
  const [run, busy] = useAction(async () => {
    const [body] = input.current.files;
    const headers = { "Content-Type": "application/zip" };
    input.current.value = "";
    go(["experiments", (await send("POST", "experiments/import", { body, headers })).id]);
  });
  return html`<${Button} off=${busy} action=${() => input.current.click()}>
      ${busy ? "Importing…" : "Import a bundle"}
    <//>
    <input ref=${input} type="file" aria-label="Bundle" hidden onChange=${run} />`;
}

const WELCOME = html`<${Empty}>
  <h2>No experiments yet</h2>
  <p><a href="#/data">Upload a table</a> to fit a model and get predictions.</p>
  <p>Or <a href="#/new">start from an example</a>, which compares methods and needs no data.</p>
<//>`;
