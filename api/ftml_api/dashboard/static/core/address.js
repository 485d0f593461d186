// The view lives in the address, as #/path?choices, so reloads, Back and shared links keep it.

import "./session.js"; // It takes a link's key out of the address first.
import { shared } from "./shared.js";

function read() {
  const [, path, choices] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const decoded = (step) => new URLSearchParams(`step=${step}`).get("step");
  return { path: path.split("/").map(decoded), view: new URLSearchParams(choices) };
}

export const address = shared(read());

addEventListener("hashchange", () => address.set(read()));

/** A query string. An array repeats its name, and what is empty is left out. */
export function search(choices, start) {
  const query = new URLSearchParams(start);
  for (const [name, value] of Object.entries(choices)) {
    query.delete(name);
    for (const one of [value].flat()) if (one || one === 0) query.append(name, one);
  }
  return query.size ? `?${query}` : "";
}

export const link = (path, choices = {}, start = "") =>
  `#/${path.map(encodeURIComponent).join("/")}${search(choices, start)}`;

export const go = (path, choices) => (location.hash = link(path, choices));

/** Change some choices of this view. Back still leads to the page before. */
export function choose(choices) {
  const { path, view } = read();
  history.replaceState(null, "", link(path, choices, view));
  address.set(read());
}

/** The value of a choice if it is among those `allowed`, and else the `usual` one. */
export function chosen(view, name, allowed, usual = allowed[0]) {
  return allowed.find((value) => String(value) === view.get(name)) ?? usual;
}
