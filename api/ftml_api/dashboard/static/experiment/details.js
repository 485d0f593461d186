// An experiment's name, tags, notes and priority, its spec, where it ran, and the room it takes.

import { go } from "../core/address.js";
import { request, send } from "../core/api.js";
import { useGet, useList, useLoaded } from "../core/live.js";
import { useAllowed } from "../core/me.js";
import { useKept } from "../core/shared.js";
import { bytes, hasEnded, settingsText } from "../core/words.js";
import { Button, Field, useAction } from "../parts/controls.js";
import { Card, Loaded } from "../parts/layout.js";
import { announce, confirmed } from "../parts/overlays.js";
import { html, useState } from "../vendor/preact.js";

// How each field's text becomes what the API takes.
const READERS = {
  name: String,
  tags: (text) => text.split(",").map((tag) => tag.trim()).filter(Boolean),
  priority: Number,
  notes: String,
};

export const Details = (shared) => html`
  <div class="pair"><${About} ...${shared} /><${Spec} ...${shared} /></div>
  <div class="pair"><${Origin} ...${shared} /><${Storage} ...${shared} /></div>`;

/** Only the fields that were typed in are sent, so that another's change to the rest stands. */
function About({ experiment: { id, owner, name, tags, priority, notes }, path }) {
  const [typed, keep] = useKept(`about:${id}`);
  const [faults, setFaults] = useState([]);
  const [run, busy] = useAction(async () => {
    const entries = Object.entries(typed ?? {}).map(([key, text]) => [key, READERS[key](text)]);
    setFaults([]);
    try {
      await send("PATCH", path, { json: Object.fromEntries(entries) });
    } catch (error) {
      if (error.status !== 422 || !error.faults[0].field) throw error;
      return setFaults(error.faults);
    }
    keep(null);
    announce("Saved.", "good");
  });
  const field = (key, stored) => ({
    value: typed?.[key] ?? stored,
    error: faults.find(({ field }) => field.split(".")[0] === key)?.cause,
    onInput: (event) => keep({ ...typed, [key]: event.target.value }),
  });
  return html`<${Card} title="About">
    <form onSubmit=${run}>
      <fieldset class="stack" disabled=${!useAllowed(owner)}>
        <${Field} label="Name" maxlength="200" ...${field("name", name ?? "")} />
        <div class="fields">
          <${Field} label="Tags" hint="With commas between." ...${field("tags", tags.join(", "))} />
          <${Field} label="Priority" type="number" ...${field("priority", priority)}
            hint="Of the owner's experiments, the highest goes first." />
        </div>
        <${Field} label="Notes" as="textarea" rows="4" ...${field("notes", notes)} />
        <div class="actions">
          <button class="primary" aria-busy=${busy || null}>Save</button>
          ${typed && html`<span class="muted">Not saved yet.</span>`}
        </div>
      </fieldset>
    </form>
  <//>`;
}

function Spec({ experiment: { spec, progress }, path }) {
  const query = { content: "spec", format: "yaml" };
  const load = async (signal) => (await request(`${path}/export`, { query, signal })).text();
  const written = useLoaded(path, load, { version: progress.total });
  const content = (text) => html`<pre>${text}</pre>
    <details>
      <summary>With every default</summary><pre>${JSON.stringify(spec, null, 2)}</pre>
    </details>`;
  return html`<${Card} title="Spec"><${Loaded} from=${written}>${content}<//><//>`;
}

function Pairs({ pairs }) {
  const pair = ([name, value]) => value && html`<dt>${name}</dt><dd class="wrap">${value}</dd>`;
  return html`<dl>${Object.entries(pairs).map(pair)}</dl>`;
}

const lines = (values) =>
  Object.entries(values ?? {}).map(([key, value]) => settingsText({ [key]: value })).join("\n");

function Origin({ experiment, path, live }) {
  const run = useList(`${path}/runs`, { state: "succeeded" }, 1, live).data?.items[0];
  const possible = useAllowed() && hasEnded(experiment);
  async function verify() {
    const again = await send("POST", `${path}/verify`);
    go(["compare"], { a: experiment.id, b: again.id, check: "numbers" });
  }
  const pairs = {
    "Imported from": lines(experiment.origin),
    "As recorded by": run && `run ${run.id}, of ${run.method}`,
    Hardware: run?.hardware ?? run?.device,
    Versions: lines(run?.versions),
    "Worked out": lines(run?.resolved),
  };
  return html`<${Card} title="Where it ran">
    <div class="stack">
      <${Pairs} pairs=${pairs} />
      <div class="actions">
        <${Button} off=${!possible} action=${verify}>Run it again and check<//>
      </div>
    </div>
  <//>`;
}

function Storage({ experiment, path, live }) {
  const found = useGet(`${path}/storage`, {}, { ...live, every: 30 });
  const possible = useAllowed(experiment.owner) && hasEnded(experiment);
  async function drop() {
    const loss = "The results and curves stay, but nothing can be predicted.";
    if (await confirmed("Drop the models?", loss, "Drop")) await send("DELETE", `${path}/models`);
  }
  function content({ models, checkpoints, curves, logs }) {
    const [Models, Checkpoints, Curves, Log] = [models, checkpoints, curves, logs].map(bytes);
    return html`<${Pairs} pairs=${{ Models, Checkpoints, Curves, Log }} />
      <div class="actions">
        <${Button} off=${!possible || !models} action=${drop}>Drop the models<//>
      </div>`;
  }
  return html`<${Card} title="Storage"><${Loaded} from=${found}>${content}<//><//>`;
}
