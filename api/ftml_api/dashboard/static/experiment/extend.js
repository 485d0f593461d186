// Adding seeds or methods to an experiment. Only those are computed.

import { send } from "../core/api.js";
import { useKept } from "../core/shared.js";
import { counted } from "../core/words.js";
import { Field, useAction } from "../parts/controls.js";
import { Dialog } from "../parts/overlays.js";
import { causesFor } from "../parts/reading.js";
import { html, useState } from "../vendor/preact.js";

const HINT = 'Names with commas between, or JSON: {"type": "fal", "label": "wide", "guess": 1}';

const methodsIn = (text) =>
  text.includes("{") ? JSON.parse(`[${text}]`).flat() : text.split(/[\s,]+/).filter(Boolean);

export function Extend({ id, spec, path, onClose }) {
  const [typed, keep] = useKept(`extend:${id}`);
  const { seeds = "", methods = "" } = typed ?? {};
  const [faults, setFaults] = useState([]);
  const [run, busy] = useAction(async () => {
    try {
      const json = { seeds: Number(seeds) || undefined, methods: methodsIn(methods) };
      await send("POST", `${path}/extend`, { json });
    } catch (error) {
      return setFaults(error.faults ?? [{ field: "methods", cause: "that is not valid JSON" }]);
    }
    keep(null);
    onClose();
  });
  const field = (name, value) => ({
    value,
    error: causesFor(name, faults, ["methods", "seeds"]),
    onInput: (event) => keep({ ...typed, [name]: event.target.value }),
  });
  return html`<${Dialog} title="Extend this experiment" onClose=${onClose}>
    <p class="muted">Only what you add is computed. The runs so far stay as they are.</p>
    <form class="stack" onSubmit=${run}>
      <${Field} label="Seeds in all" type="number" min=${spec.seeds.length}
        hint="It has ${counted(spec.seeds.length, "seed")} now." ...${field("seeds", seeds)} />
      <${Field} label="More methods" autocapitalize="off" spellcheck=${false} hint=${HINT}
        ...${field("methods", methods)} />
      <div class="actions">
        <button type="button" onClick=${onClose}>Close</button>
        <button class="primary" aria-busy=${busy || null}>Add and run</button>
      </div>
    </form>
  <//>`;
}
