// A first experiment on a data set, with no spec to write. The server drafts it from the choices.

import { choose, chosen, go } from "../core/address.js";
import { read } from "../core/api.js";
import { edit, submit } from "../core/drafts.js";
import { useLoaded } from "../core/live.js";
import { useAllowed } from "../core/me.js";
import { count } from "../core/words.js";
import { Button, Check, Field, ShowMore, listLength, plainly } from "../parts/controls.js";
import { Card, Notice, Prose, Table } from "../parts/layout.js";
import { inFormWords } from "../parts/reading.js";
import { html } from "../vendor/preact.js";

// Each picker's label, its empty choice and its hint.
const PICKERS = {
  task: ["Task column", "choose…", "The group that a row belongs to, such as a patient or a shop."],
  target: ["Target column", "choose…", "What to predict."],
  order: ["Order column", "none", "The time or step within a task, if its rows have an order."],
  loss: ["Predict it as", "its values suggest", "Classes that are written as numbers may need this."],
};
const LOSSES = { squared: "a number", poisson: "a count", logistic: "a class" };

const say = (text) => html`<p><${Prose} text=${inFormWords(text)} /></p>`;

/** A refusal, with the form's words for the spec's. */
function sentence({ field, cause }) {
  const label = (key) => PICKERS[key.replace(/^data\.|_column$/g, "")]?.[0];
  const subject = label(field) ? `“${label(field)}”` : "The data set";
  const text = cause
    .replace(/\b(task|target|order)_column\b/g, (key) => `“${label(key)}”`)
    .replace(/use loss: (\w+)/, (all, loss) => (LOSSES[loss] ? `choose “${LOSSES[loss]}”` : all));
  return `${subject}: ${text}`;
}

export function Fit({ dataset: { name, hash, info }, view }) {
  const isTable = info.format === "table";
  const names = info.columns.map((column) => column.name);
  const column = (role) => chosen(view, role, names, names.includes(role) ? role : null);
  const order = chosen(view, "order", names, null);
  const roles = { task: column("task"), target: column("target"), order };
  const drop = view.getAll("drop").filter((one) => !Object.values(roles).includes(one));
  const picked = { ...roles, loss: chosen(view, "loss", Object.keys(LOSSES), null) };
  const json = { dataset: name, hash, ...(isTable && { ...picked, drop }) };
  const ready = !isTable || (roles.task && roles.target);
  const load = (signal) => read("drafts", { method: "POST", json, signal });
  const { data: draft, error, stale } = useLoaded(ready && json, load);
  const allowed = useAllowed();

  function picker([key, [label, none, hint]]) {
    const options = [["", none], ...(key === "loss" ? Object.entries(LOSSES) : plainly(names))];
    const reset = key === "target" && { loss: null };
    return html`<${Field} as="select" label=${label} hint=${hint} value=${picked[key] ?? ""}
      onChange=${(event) => choose({ ...reset, [key]: event.target.value })}>
      ${options.map(([value, text]) => html`<option value=${value}>${text}</option>`)}
    <//>`;
  }

  const fit = async () => go(["experiments", (await submit(draft.text)).id]);
  const faults = error?.status ? error.faults.map(sentence) : [];
  return html`<${Card} title="Fit a model">
    <div class="stack">
      ${isTable && html`<div class="fields">${Object.entries(PICKERS).map(picker)}</div>`}
      <div class="stack" role="status" aria-busy=${stale || null}>
        ${faults.length > 0 && html`<${Notice} tone="bad">${faults.map(say)}<//>`}
        ${draft?.cautions.length > 0 && html`<${Notice}>${draft.cautions.map(say)}<//>`}
        ${draft && !isTable && html`<pre class="sample">${draft.text}</pre>`}
        ${draft && isTable && html`<p>
          ${roles.target} is predicted as ${LOSSES[draft.loss] ?? "a number"}, from the features
          ticked below. Some tasks are held out first, to measure how well a new one is predicted.
        </p>`}
      </div>
      <div class="actions">
        <${Button} class="primary" off=${!draft || stale || !allowed} action=${fit}>Fit<//>
        <${Button} off=${!draft || stale} action=${() => edit(draft.text)}>Write a spec<//>
        ${!ready && html`<span class="muted">Choose a task column and a target column first.</span>`}
      </div>
      ${names.length > 0 && html`<${Columns} ...${{ info, roles, drop, draft, view }} />`}
    </div>
  <//>`;
}

function Columns({ info: { columns }, roles, drop, draft, view }) {
  const most = listLength(view, 100);
  const judged = new Map(draft?.columns.map((column) => [column.name, column]));
  const include = (name, on) =>
    choose({ drop: on ? drop.filter((other) => other !== name) : [...drop, name] });

  function use({ name }) {
    const role = Object.keys(roles).find((key) => roles[key] === name);
    if (role) return html`<strong>${role}</strong>`;
    const { usable = true, reason } = judged.get(name) ?? {};
    return html`<${Check} aria-label="Use ${name}" checked=${usable && !drop.includes(name)}
        disabled=${!usable} onCheck=${(on) => include(name, on)}>feature<//>
      ${reason && html`<span class="sub"><${Prose} text=${inFormWords(reason)} /></span>`}`;
  }

  const shown = [
    { title: "Column", lead: true, cell: ({ name }) => name },
    { title: "Type", cell: ({ type }) => type },
    { title: "Missing", numeric: true, cell: ({ missing }) => count(missing) },
    { title: "First value", cell: ({ example }) => example },
    { title: "Use", lead: true, cell: use },
  ];
  return html`<${Table} name="Columns" columns=${shown} rows=${columns.slice(0, most)} />
    ${columns.length > most && html`<${ShowMore} most=${most} />`}`;
}
