// What can be done with an experiment. Each button keeps its place whatever the state.

import { go } from "../core/address.js";
import { datasetPath, read, send } from "../core/api.js";
import { edit } from "../core/drafts.js";
import { useAllowed } from "../core/me.js";
import { hasEnded, isActive, nameOf, versionText } from "../core/words.js";
import { Button } from "../parts/controls.js";
import { ask, confirmed } from "../parts/overlays.js";
import { html, useState } from "../vendor/preact.js";
import { Downloads } from "./downloads.js";
import { Extend } from "./extend.js";

export function Actions({ experiment, path, choices }) {
  const { id, state, owner, spec } = experiment;
  const mine = useAllowed(owner);
  const [extending, setExtending] = useState(false);
  const title = mine ? null : `Only ${owner} or an admin can change this experiment`;
  const change = (label, possible, action = () => send("POST", `${path}/${label.toLowerCase()}`)) =>
    html`<${Button} off=${!mine || !possible} title=${title} action=${action}>${label}<//>`;

  async function copy() {
    const hash = spec.data.dataset && (await versionToCopy(spec.data));
    if (hash || !spec.data.dataset) edit((await read(`${path}/draft`, { query: { hash } })).text);
  }

  async function remove() {
    const loss = "Its results and models will be removed.";
    if (!(await confirmed(`Delete ${nameOf(experiment)}?`, loss))) return;
    await send("DELETE", path, { query: { if_ended: true } });
    go([]);
  }

  return html`<div class="toolbar">
    <div class="actions">
      <${Downloads} path=${path} choices=${choices} />
      <${Button} action=${copy}>Edit a copy<//>
      ${change("Extend", state !== "cancelled", () => setExtending(true))}
      <${Button} action=${() => go(["compare"], { a: id })}>Compare<//>
      ${change("Delete", hasEnded(experiment), remove)}
    </div>
    <div class="actions steering ${state}">
      ${change("Pause", isActive(experiment))}
      ${change("Resume", state === "paused")}
      ${change("Cancel", !hasEnded(experiment))}
      ${change("Retry", state === "failed" || state === "cancelled")}
    </div>
    ${extending && html`<${Extend} ...${{ id, spec, path }} onClose=${() => setExtending(false)} />`}
  </div>`;
}

/** The hash of the version that a copy is to run on, or nothing if the user thinks better of it. */
async function versionToCopy({ dataset, hash }) {
  const [latest, ...earlier] = (await read(datasetPath(dataset))).versions;
  const own = earlier.find((version) => version.hash === hash);
  if (!own) return latest.hash;
  const answer = await ask(
    `Which version of ${dataset}?`,
    `This ran on the version of ${versionText(own)}. The latest is of ${versionText(latest)}.`,
    { Close: "", "The same": "", "The latest": "primary" },
  );
  return { "The same": own.hash, "The latest": latest.hash }[answer];
}
