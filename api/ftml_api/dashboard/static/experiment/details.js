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
  name: (text) => text,
  tags: (text) =>
    text
      .split(",")
      .map((tag) => tag.trim())
      .filter(Boolean),
  priority: Number,
  notes: (text) => text,
};

export const Details = (shared) => html`
  <div class="pair"><${About} ...${shared} /><${Spec} ...${shared} /></div>
  <div class="pair"><${Origin} ...${shared} /><${Storage} ...${shared} /></div>`;

/** Only the fields that were typed in are sent, so that another's change to the rest stands. */
function About({ experiment, path }) {
  const [typed, keep] = useKept(`about:${experiment.id}`);
  const [faults, setFaults] = useState([]);
  const [run, busy] = useAction(async () => {
    const json = Object.fromEntries(
      Object.entries(typed ?? {}).map(([name, text]) => [name, READERS[name](text)]),
    );
    try {
      await send("PATCH", path, { json });
    } catch (error) {
      if (error.status !== 422) throw error;
      return setFaults(error.faults);
    }
    setFaults([]);
    keep(null);
    announce("Saved.", "good");
  });
  const field = (name, stored) => ({
    value: typed?.[name] ?? stored,
    error: faults.find(({ field }) => field.split(".")[0] === name)?.cause,
    onInput: (event) => keep({ ...typed, [name]: event.target.value }),
  });
  return html`<${Card} title="About">
    <form onSubmit=${run}>
      <fieldset class="stack" disabled=${!useAllowed(experiment.owner)}>
        <${Field} label="Name" maxlength="200" ...${field("name", experiment.name ?? "")} />
        <div class="fields">
          <${Field} label="Tags" hint="With commas between." ...${field("tags", experiment.tags.join(", "))} />
          <${Field} label="Priority" type="number" hint="Of the owner's experiments, the highest goes first."
            ...${field("priority", experiment.priority)} />
        </div>
        <${Field} label="Notes" as="textarea" rows="4" ...${field("notes", experiment.notes)} />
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
  return html`<${Card} title="Spec">
    <div class="stack">
      <${Loaded} from=${written}>${(text) => html`<pre>${text}</pre>`}<//>
      <details><summary>With every default</summary><pre>${JSON.stringify(spec, null, 2)}</pre></details>
    </div>
  <//>`;
}

const Pairs = ({ pairs }) => html`<dl>
  ${Object.entries(pairs).map(([name, value]) => value && html`<dt>${name}</dt><dd>${value}</dd>`)}
</dl>`;

function Origin({ experiment, path, live }) {
  const run = useList(`${path}/runs`, { state: "succeeded" }, 1, live).data?.items[0];
  const verify = async () =>
    go(["compare"], { a: (await send("POST", `${path}/verify`)).id, b: experiment.id });
  const pairs = {
    "Imported from": experiment.origin && settingsText(experiment.origin),
    Hardware: run?.hardware ?? run?.device,
    Versions: run && settingsText(run.versions),
    "Settings worked out": run?.resolved && settingsText(run.resolved),
  };
  return html`<${Card} title="Where it ran">
    <div class="stack">
      <p class="muted">${run ? `As recorded by run ${run.id}, of ${run.method}.` : "No run has succeeded."}</p>
      <${Pairs} pairs=${pairs} />
      <div class="actions">
        <${Button} off=${!useAllowed() || !hasEnded(experiment)} action=${verify}>Run again and compare<//>
      </div>
    </div>
  <//>`;
}

function Storage({ experiment, path, live }) {
  const found = useGet(`${path}/storage`, {}, { ...live, every: 30 });
  const mine = useAllowed(experiment.owner);
  async function drop() {
    if (
      await confirmed(
        "Drop the models?",
        "The results and curves stay, but nothing can be predicted.",
        "Drop",
      )
    )
      await send("DELETE", `${path}/models`);
  }
  const content = ({ models, checkpoints, curves, logs }) => html`
    <${Pairs} pairs=${{ Models: bytes(models), Checkpoints: bytes(checkpoints), Curves: bytes(curves), Log: bytes(logs) }} />
    <div class="actions">
      <${Button} off=${!mine || !models || !hasEnded(experiment)} action=${drop}>Drop the models<//>
    </div>`;
  return html`<${Card} title="Storage"><${Loaded} from=${found}>${content}<//><//>`;
}
