// Buttons, pickers and fields.

import { choose } from "../core/address.js";
import { Refusal } from "../core/api.js";
import { html, useId, useRef, useState } from "../vendor/preact.js";
import { announce } from "./overlays.js";

/** `[run, busy]`. `run` ignores calls while the action is under way, and shows its error. */
export function useAction(action) {
  const running = useRef(false);
  const [busy, setBusy] = useState(false);
  async function run(event) {
    if (event?.type === "submit") event.preventDefault();
    if (running.current) return;
    setBusy((running.current = true));
    announce(null);
    try {
      await action(event);
    } catch (error) {
      if (!(error instanceof Refusal)) console.error(error);
      announce(error.status === 0 ? "That got no answer. Try it again." : error.message, "bad");
    }
    setBusy((running.current = false));
  }
  return [run, busy];
}

/** One that is `off` keeps its place and the focus, so that a second press hits nothing else. */
export function Button({ action, off, children, ...attributes }) {
  const [run, busy] = useAction(action);
  const press = (event) => off || event.detail > 1 || run(event);
  return html`<button type="button" aria-disabled=${off || null} aria-busy=${busy || null}
    onClick=${press} ...${attributes}>${children}</button>`;
}

/** A choice that is kept in the address under `name`. `options` are pairs of value and text. */
export function Picker({ label, name, value, options, onPick = (to) => choose({ [name]: to }) }) {
  const id = useId();
  if (options.length < 2) return null;
  return html`<span class="picker">
    <label for=${id}>${label}</label>
    <select id=${id} value=${value ?? ""} onChange=${(event) => onPick(event.target.value)}>
      ${options.map(([option, text]) => html`<option value=${option}>${text}</option>`)}
    </select>
  </span>`;
}

export const plainly = (values) => values.map((value) => [value, value]);

export const Filter = ({ values, ...picker }) =>
  html`<${Picker} options=${[["", "any"], ...plainly(values)]} ...${picker} />`;

export const Check = ({ checked, onCheck, children, ...attributes }) => html`<label class="check">
  <input type="checkbox" checked=${checked} onChange=${(event) => onCheck(event.target.checked)}
    ...${attributes} />${children}
</label>`;

/** A labelled control of a form, with its hint or its error below. */
export function Field({ label, hint, error, as = "input", children, ...attributes }) {
  const id = useId();
  return html`<div class="field">
    <label for=${id}>${label}</label>
    <${as} id=${id} aria-describedby="${id}-about" aria-invalid=${error ? true : null}
      ...${attributes}>${children}<//>
    <span id="${id}-about" class=${error ? "error" : "muted"} aria-live="polite">
      ${error || hint}
    </span>
  </div>`;
}

/** Chromium reports a file that is picked again, as after mending it, with `cancel`. */
export function FileField({ onPick, ...field }) {
  const picked = ({ target }) => onPick([...target.files]);
  return html`<${Field} type="file" onChange=${picked} onCancel=${picked} ...${field} />`;
}

export const listLength = (view, least) => Math.max(least, parseInt(view.get("show")) || 0);

export const ShowMore = ({ most }) => html`<div class="actions">
  <${Button} action=${() => choose({ show: 4 * most })}>Show more<//>
</div>`;
