// Headings, cards, tables and states. A string only ever becomes text, never markup.

import { link } from "../core/address.js";
import { nameOf } from "../core/words.js";
import { html, useLayoutEffect } from "../vendor/preact.js";
import { Term } from "./overlays.js";

export function Heading({ title, children }) {
  useLayoutEffect(() => void (document.title = `${title} · ftml`), [title]);
  return html`<div class="page-head"><h1>${title}</h1>${children}</div>`;
}

export const Card = ({ title, controls, children }) => html`
  <section class="card" aria-label=${title}>
    <div class="card-head"><h2>${title}</h2><div class="controls">${controls}</div></div>
    ${children}
  </section>`;

export const Empty = ({ children }) => html`<div class="empty"><div>${children}</div></div>`;

export const Notice = ({ tone, children }) => html`<div class="notice ${tone}">${children}</div>`;

/** A sentence of the server's, with what it puts between backticks set as code. */
export const Prose = ({ text }) =>
  text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? html`<code>${part}</code>` : part));

/** What `children(data)` draws of something loaded, dimmed while it is of an earlier choice. */
export function Loaded({ from: { data, error, stale }, children }) {
  if (data !== undefined)
    return html`<div class="stack" aria-busy=${stale || null}>${children(data)}</div>`;
  if (error?.status) return html`<${Notice} tone="bad"><${Prose} text=${error.message} /><//>`;
  return html`<${Empty}>Loading…<//>`;
}

export const classes = (wanted) => Object.keys(wanted).filter((name) => wanted[name]).join(" ");

/**
 * Each of the `columns` is `{title, cell, means, numeric, lead}`, or false to leave it out. On a
 * phone a row becomes a block: its `lead` cells first, and then the others under their titles.
 */
export function Table({ name, columns, rows, rowClass }) {
  const shown = columns.filter(Boolean);
  const look = ({ numeric, lead }) => classes({ number: numeric, lead });
  const header = (column) => html`<th scope="col" class=${look(column)}>
    <${Term} means=${column.means}>${column.title}<//>
  </th>`;
  const line = (row, index) => html`<tr key=${row.id ?? index} class=${rowClass?.(row, index)}>
    ${shown.map((c) => html`<td class=${look(c)} data-title=${c.title}>${c.cell(row)}</td>`)}
  </tr>`;
  return html`<div class="scroll" role="group" aria-label=${name} tabindex="0">
    <table>
      <thead><tr>${shown.map(header)}</tr></thead>
      <tbody>${rows.map(line)}</tbody>
    </table>
  </div>`;
}

export const Facts = ({ facts }) => html`<p class="muted facts">
  ${facts.filter(Boolean).map((fact) => html`<span>${fact}</span>`)}
</p>`;

export const Notes = ({ notes, explain }) =>
  notes.length > 0 &&
  html`<ul class="muted notes">
    ${notes.map((note) => html`<li><${Prose} text=${note} /> <em>${explain?.(note)}</em></li>`)}
  </ul>`;

const SYMBOLS = { queued: "○", running: "◐", paused: "‖", succeeded: "✓", failed: "✕" };

export const Badge = ({ state }) => html`<span class="badge ${state}">
  <span aria-hidden="true">${SYMBOLS[state] ?? "■"}</span>${state}
</span>`;

export const ProgressBar = ({ fraction }) =>
  html`<progress value=${fraction} aria-label="Progress" />`;

export const ExperimentLink = ({ experiment }) =>
  html`<a class="name" href=${link(["experiments", experiment.id])}>${nameOf(experiment)}</a>`;

export const Tags = ({ tags }) =>
  tags?.map((tag) => html`<a class="tag" href=${link([], { tag })}>${tag}</a>`);

export const Missing = ({ what }) => html`<${Heading} title="Not found" />
  <div class="card">
    <${Empty}><p>${what} does not exist, or was deleted.</p><a href="#/">See all experiments</a><//>
  </div>`;
