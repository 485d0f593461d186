// What can be done with an experiment. Each button keeps its place whatever the state.

import { go } from "../core/address.js";
import { read, send } from "../core/api.js";
import { useAllowed } from "../core/me.js";
import { hasEnded, isActive, nameOf, versionText } from "../core/words.js";
import { edit } from "../pages/editor.js";
import { Button } from "../parts/controls.js";
import { ask, confirmed } from "../parts/overlays.js";
import { html, useState } from "../vendor/preact.js";
import { Downloads } from "./downloads.js";
import { Extend } from "./extend.js";

export function Actions({ experiment, dataset, path, view, contents }) {
  const { id, state, owner, spec } = experiment;
  const [mine, [extending, setExtending]] = [useAllowed(owner), useState(false)];
  const title = mine ? null : `Only ${owner} or an admin can change this experiment`;
  const change = (label, possible, action) =>
    html`<${Button} off=${!mine || !possible} title=${title} action=${action}>${label}<//>`;
  const steer = (label, possible, verb = label.toLowerCase()) =>
    change(label, possible, () => send("POST", `${path}/${verb}`));

  async function copy() {
    const source = dataset && (await read(`datasets/${encodeURIComponent(dataset.name)}`));
    const hash = source && (await versionToCopy(source, spec.data.hash));
    if (!source || hash) edit((await read(`${path}/draft`, { query: { hash } })).text);
  }

  async function remove() {
    if (
      !(await confirmed(`Delete ${nameOf(experiment)}?`, "Its results and models will be removed."))
    )
      return;
    await send("DELETE", path, { query: { if_ended: true } });
    go([]);
  }

  return html`<div class="toolbar">
    <div class="actions">
      <${Downloads} experiment=${experiment} path=${path} view=${view} contents=${contents.data} />
      <${Button} action=${copy}>Edit a copy<//>
      ${change("Extend", true, () => setExtending(true))}
      <${Button} action=${() => go(["compare"], { a: id })}>Compare<//>
      ${change("Delete", hasEnded(experiment), remove)}
    </div>
    <div class="actions steering ${state}">
      ${steer("Pause", isActive(experiment))}
      ${steer("Resume", state === "paused")}
      ${steer("Cancel", !hasEnded(experiment))}
      ${steer("Retry", state === "failed" || state === "cancelled")}
    </div>
    ${extending && html`<${Extend} experiment=${experiment} path=${path} onClose=${() => setExtending(false)} />`}
  </div>`;
}

/** The hash of the version that a copy is to run on, or nothing if the user thinks better of it. */
async function versionToCopy({ name, versions: [latest, ...earlier] }, used) {
  const own = earlier.find(({ hash }) => hash === used);
  if (!own) return latest.hash;
  const content = `This experiment ran on the version of ${versionText(own)}. The latest is of ${versionText(latest)}.`;
  const answer = await ask(`Which version of ${name}?`, content, {
    Close: "",
    "The same": "",
    "The latest": "primary",
  });
  return { "The same": own.hash, "The latest": latest.hash }[answer];
}
