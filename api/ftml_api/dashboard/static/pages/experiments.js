// The list of experiments.

import { choose, chosen, go, link } from "../core/address.js";
import { send } from "../core/api.js";
import { useList } from "../core/live.js";
import { useAllowed } from "../core/me.js";
import { hasEnded, isActive, moment, nameOf, runCounts, timeLeft } from "../core/words.js";
import { Button, Check, Filter, ShowMore, listLength, useAction } from "../parts/controls.js";
import {
  Badge, Empty, ExperimentLink, Heading, Loaded, ProgressBar, Table, Tags,
} from "../parts/layout.js";
import { html, useRef } from "../vendor/preact.js";

const STATES = ["queued", "running", "paused", "succeeded", "failed", "cancelled"];
const KINDS = ["regret", "fewshot"];
// The filters that links set.
const LINKED = { owner: "Owner", tag: "Tag", dataset: "Data set" };

const WELCOME = html`<${Empty}>
  <h2>No experiments yet</h2>
  <p><a href="#/data">Upload a table</a> to fit a model and get predictions.</p>
  <p>Or <a href="#/new">start from an example</a>, which compares methods and needs no data.</p>
<//>`;

export function ExperimentsPage({ view }) {
  const query = {
    search: view.get("search")?.trim(),
    state: chosen(view, "state", STATES, ""),
    kind: chosen(view, "kind", KINDS, ""),
    ...Object.fromEntries(Object.keys(LINKED).map((name) => [name, view.get(name)])),
  };
  const most = listLength(view, 50);
  const every = (page) => (page?.items.some(isActive) ? 2 : 5);
  const found = useList("experiments", query, most, { every });
  const picked = view.getAll("pick");

  function content({ items, more }) {
    if (!items.length && !Object.values(query).some(Boolean)) return WELCOME;
    if (!items.length) return html`<${Empty}>No experiment fits these filters.<//>`;
    return html`<${Table} name="Experiments" columns=${columns(items, picked)} rows=${items} />
      ${more && html`<${ShowMore} most=${most} />`}`;
  }

  const linked = ([name, label]) => query[name] && html`<${Button} class="wraps"
    title="Remove this filter" action=${() => choose({ [name]: null })}>
    ${label}: ${query[name]} ✕
  <//>`;
  return html`
    <${Heading} title="Experiments">
      <div class="actions">
        <${Button} off=${picked.length !== 2} title="Tick two experiments to see them side by side"
          action=${() => go(["compare"], { a: picked[0], b: picked[1] })}>
          Compare${picked.length === 1 && ": tick one more"}
        <//>
        ${useAllowed() &&
        html`<${Import} /><a class="button primary" href="#/new">New experiment</a>`}
      </div>
    <//>
    <div class="card stack experiments">
      <div class="controls filters">
        <input type="search" placeholder="Search names, tags, notes and ids" aria-label="Search"
          maxlength="200" value=${view.get("search") ?? ""}
          onInput=${(event) => choose({ search: event.target.value })} />
        <${Filter} label="State" name="state" value=${query.state} values=${STATES} />
        <${Filter} label="Kind" name="kind" value=${query.kind} values=${KINDS} />
        ${Object.entries(LINKED).map(linked)}
      </div>
      <${Loaded} from=${found}>${content}<//>
    </div>`;
}

function columns(listed, picked) {
  const pick = (id, on) =>
    choose({ pick: on ? [...picked.slice(-1), id] : picked.filter((other) => other !== id) });
  const name = (one) => html`<div class="ticked">
    <${Check} aria-label="Compare ${nameOf(one)}" checked=${picked.includes(one.id)}
      onCheck=${(on) => pick(one.id, on)} />
    <div>
      <${ExperimentLink} experiment=${one} /> <${Tags} tags=${one.tags} />
      <span class="sub"><code>${one.id}</code> · ${one.kind}</span>
    </div>
  </div>`;
  return [
    { title: "Name", lead: true, cell: name },
    { title: "State", lead: true, cell: ({ state }) => html`<${Badge} state=${state} />` },
    { title: "Runs", cell: (one) => html`<${Runs} ...${one} listed=${listed} />` },
    { title: "Owner", cell: ({ owner }) => html`<a href=${link([], { owner })}>${owner}</a>` },
    { title: "Created", cell: ({ created_at }) => html`<time>${moment(created_at)}</time>` },
  ];
}

function Runs({ state, progress, waiting, listed }) {
  const named = (id) => listed.find((other) => other.id === id)?.name;
  const reason = waiting?.replace(/\b[0-9a-f]{12}\b/g, (id) => (named(id) ? `“${named(id)}”` : id));
  const bar = state === "running" && html`<${ProgressBar} ...${progress} />${timeLeft(progress)}`;
  return html`${runCounts(progress)}
    ${!hasEnded({ state }) && html`<span class="sub">${reason ?? bar}</span>`}`;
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
