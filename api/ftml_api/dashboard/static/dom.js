// Building the page. A string only ever becomes a text node, so no user's text is read as markup.

import { Refusal } from "./api.js";

/** An element. Attributes named `on…` are listeners, and false or null children are left out. */
export function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...present(children));
  return node;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

const FOCUSABLE = "a, button, select, input, summary, [tabindex]";

/** Replace a container's content if it differs, keeping the keyboard's place and the scroll. */
export function fill(container, ...children) {
  const fresh = container.cloneNode();
  fresh.append(...present(children));
  if (fresh.isEqualNode(container)) return;
  const identify = (node) =>
    node.getAttribute("href") ?? node.getAttribute("aria-label") ?? node.textContent;
  const focused = container.contains(document.activeElement) && identify(document.activeElement);
  const scrolled = container.querySelector(".scroll")?.scrollLeft;
  container.replaceChildren(...fresh.childNodes);
  if (scrolled) container.querySelector(".scroll")?.scrollTo(scrolled, 0);
  if (focused === false) return;
  const candidates = [...container.querySelectorAll(FOCUSABLE)];
  (candidates.find((node) => identify(node) === focused) ?? candidates[0])?.focus({
    preventScroll: true,
  });
}

/** A button that ignores presses while its action runs, and shows the action's error. */
export function button(label, action, attributes = {}) {
  const press = async () => {
    if (node.ariaBusy) return;
    node.ariaBusy = "true";
    await action().then(() => trouble(null), trouble);
    node.ariaBusy = null;
  };
  const node = el("button", { type: "button", onclick: press, ...attributes }, label);
  return node;
}

/** A labelled select. Its options, pairs of value and text, may arrive later. */
export function picker(label, onchange) {
  const select = el("select", { onchange, "aria-label": label });
  const node = el("label", { class: "picker", hidden: true }, el("span", {}, label), select);
  let offered, touched;
  select.addEventListener("change", () => (touched = true));
  return {
    node,
    get value() {
      return select.value || undefined;
    },
    offer(options, usual = options[0]?.[0]) {
      if (offered === JSON.stringify(options)) return;
      offered = JSON.stringify(options);
      const kept = touched && options.some(([value]) => String(value) === select.value);
      const chosen = kept ? select.value : usual;
      select.replaceChildren(...options.map(([value, text]) => el("option", { value }, text)));
      select.value = chosen;
      node.hidden = options.length < 2;
    },
  };
}

export function table(name, headers, rows, numeric = [], rowClass = () => null) {
  const align = (column) => (numeric.includes(column) ? "number" : null);
  const head = headers.map((text, column) =>
    el("th", { scope: "col", class: align(column) }, text),
  );
  const body = rows.map((cells, row) =>
    el(
      "tr",
      { class: rowClass(row) },
      cells.map((cell, column) => el("td", { class: align(column) }, cell)),
    ),
  );
  return el(
    "div",
    { class: "scroll", role: "group", "aria-label": name, tabindex: 0 },
    el("table", {}, el("thead", {}, el("tr", {}, head)), el("tbody", {}, body)),
  );
}

export function card(title, controls, ...content) {
  const head = el(
    "div",
    { class: "card-head" },
    el("h2", {}, title),
    el("div", { class: "controls" }, controls),
  );
  return el("section", { class: "card", "aria-label": title }, head, content);
}

export function heading(title, ...beside) {
  document.title = `${title} · ftml`;
  return el("div", { class: "page-head" }, el("h1", {}, title), beside);
}

export const empty = (...content) => el("div", { class: "empty" }, content);

export const progressBar = ({ fraction }) =>
  el("progress", { value: fraction, "aria-label": "Progress" });

export const noteList = (notes) =>
  notes.length > 0 &&
  el(
    "ul",
    { class: "muted notes" },
    notes.map((note) => el("li", {}, note)),
  );

export const showMore = (action) => el("div", { class: "actions" }, button("Show more", action));

const SYMBOLS = { queued: "○", running: "◐", succeeded: "✓", failed: "✕", cancelled: "■" };

export function badge(state) {
  return el(
    "span",
    { class: `badge ${state}` },
    el("span", { "aria-hidden": "true" }, SYMBOLS[state]),
    state,
  );
}

/** Show an error above the page, or clear it. */
export function trouble(error) {
  if (error?.name === "AbortError") return;
  if (error && !(error instanceof Refusal)) console.error(error);
  fill(
    document.getElementById("trouble"),
    error && el("p", { class: "notice bad" }, error.message),
  );
}

export function confirmDeletion(what) {
  const dialog = document.getElementById("confirm");
  dialog.querySelector("h2").textContent = `Delete ${what}?`;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise(
    (resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "delete")),
  );
}

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

/** Do some work now and every two seconds, for as long as the page is open and in view. */
export async function repeat(signal, work) {
  let failing = false;
  for (let first = true; !signal.aborted; first = false) {
    try {
      if (first || !document.hidden) await work();
      if (failing) trouble(null);
      failing = false;
    } catch (error) {
      failing = true;
      trouble(error);
    }
    await pause(2);
  }
}

/** One call of `work` at a time. Calls made meanwhile become a single call after it. */
export function coalesced(work) {
  let current = Promise.resolve();
  let next = null;
  const start = () => {
    next = null;
    return work();
  };
  return () => (next ??= current = current.then(start, start));
}
