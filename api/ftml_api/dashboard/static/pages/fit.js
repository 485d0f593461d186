// A first experiment on a data set, with no spec to write. The server drafts it from the choices.

import { choose, chosen, go } from "../core/address.js";
import { read } from "../core/api.js";
import { submit } from "../core/drafts.js";
import { meaningOfLoss } from "../core/glossary.js";
import { useLoaded } from "../core/live.js";
import { useAllowed } from "../core/me.js";
import { count } from "../core/words.js";
import { Button, Check, Field, ShowMore, listLength } from "../parts/controls.js";
import { Card, Notice, Prose, Table } from "../parts/layout.js";
import { inFormWords } from "../parts/reading.js";
import { html } from "../vendor/preact.js";
import { edit } from "./editor.js";

const ROLES = {
  task: [
    "Task column",
    "choose…",
    "Which group a row belongs to, such as a patient, a shop or a school.",
  ],
  target: ["Target column", "choose…", "What to predict."],
  order: ["Order column", "none", "The time or step within a task, if its rows come in an order."],
};

export function Fit({ dataset: { name, hash, info }, view }) {
  const isTable = info.format === "table";
  const names = info.columns.map((column) => column.name);
  const usual = (role) => names.find((column) => column.toLowerCase() === role) ?? null;
  const roles = Object.fromEntries(
    Object.keys(ROLES).map((role) => [
      role,
      chosen(view, role, names, usual(role === "order" ? null : role)),
    ]),
  );
  const drop = view.has("features")
    ? view.getAll("drop").filter((column) => names.includes(column))
    : null;
  const json = { dataset: name, hash, ...(isTable && { ...roles, drop }) };
  const ready = !isTable || (roles.task && roles.target);
  const found = useLoaded(ready && json, (signal) =>
    read("drafts", { method: "POST", json, signal }),
  );
  const { data: draft, error, stale } = found;
  const [allowed, usable] = [useAllowed(), draft && !stale];

  const picker = ([
    role,
    [label, none, hint],
  ]) => html`<${Field} as="select" label=${label} hint=${hint}
    value=${roles[role] ?? ""} onChange=${(event) => choose({ [role]: event.target.value, features: null, drop: null })}>
    <option value="">${none}</option>
    ${names.map((column) => html`<option value=${column}>${column}</option>`)}
  <//>`;
  const say = (text) => html`<p><${Prose} text=${inFormWords(text)} /></p>`;
  const fit = async () => go(["experiments", (await submit(draft.text)).id]);

  return html`<${Card} title="Fit a model">
    <div class="stack">
      ${isTable && html`<div class="fields">${Object.entries(ROLES).map(picker)}</div>`}
      <div class="stack" role="status" aria-busy=${stale || null}>
        ${error?.status > 0 && html`<${Notice} tone="bad">${error.faults.map(({ cause }) => say(cause))}<//>`}
        ${draft?.cautions.length > 0 && html`<${Notice}>${draft.cautions.map(say)}<//>`}
        ${draft && isTable && html`<p>${meaningOfLoss(draft.loss, roles.target)}</p>`}
      </div>
      ${draft && !isTable && html`<pre>${draft.text}</pre>`}
      <div class="actions">
        <${Button} class="primary" off=${!usable || !allowed} action=${fit}>Fit<//>
        <${Button} off=${!usable} action=${() => edit(draft.text)}>Write a spec<//>
        ${!ready && html`<span class="muted">Choose a task column and a target column first.</span>`}
      </div>
      ${names.length > 0 && html`<${Columns} columns=${info.columns} roles=${roles} drop=${drop} draft=${draft} view=${view} />`}
    </div>
  <//>`;
}

function Columns({ columns, roles, drop, draft, view }) {
  const most = listLength(view, "show", 100);
  const judged = new Map(draft?.columns.map((column) => [column.name, column]));
  const roleOf = (name) => Object.keys(roles).find((role) => roles[role] === name);
  const dropped =
    drop ??
    [...judged.values()].filter(({ name, used }) => !used && !roleOf(name)).map(({ name }) => name);
  const include = (name, on) =>
    choose({
      features: "chosen",
      drop: on ? dropped.filter((other) => other !== name) : [...dropped, name],
    });

  function use({ name }) {
    const { usable = true, reason } = judged.get(name) ?? {};
    if (roleOf(name)) return html`<strong>${roleOf(name)}</strong>`;
    if (!draft && !drop) return "–";
    return html`<${Check} aria-label="Use ${name}" checked=${usable && !dropped.includes(name)}
        disabled=${!usable} onCheck=${(on) => include(name, on)}>feature<//>
      ${reason && html`<span class="sub"><${Prose} text=${inFormWords(reason)} /></span>`}`;
  }

  const shown = [
    { title: "Column", lead: true, cell: ({ name }) => name },
    { title: "Use", lead: true, cell: use },
    { title: "Type", cell: ({ type }) => type },
    { title: "Missing", numeric: true, cell: ({ missing }) => count(missing) },
    { title: "First value", cell: ({ example }) => example },
  ];
  return html`<${Table} name="Columns" columns=${shown} rows=${columns.slice(0, most)} />
    ${columns.length > most && html`<${ShowMore} name="show" most=${most} />`}`;
}
