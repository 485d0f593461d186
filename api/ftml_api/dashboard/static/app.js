// Shows the page that the address names. A page's work stops when its signal is aborted.

import { datasetsPage } from "./datasets.js";
import { trouble } from "./dom.js";
import { editorPage } from "./editor.js";
import { experimentPage } from "./experiment.js";
import { experimentsPage } from "./experiments.js";
import { workersPage } from "./workers.js";

const PAGES = new Map([
  ["new", editorPage],
  ["data", datasetsPage],
  ["workers", workersPage],
]);

let leaving = new AbortController();

function show() {
  leaving.abort();
  leaving = new AbortController();
  const [, name, id] = location.hash.split("/");
  const section = PAGES.has(name) ? name : "experiments";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.dataset.page === section ? "page" : null;
  }
  const page = PAGES.get(name) ?? (id ? experimentPage : experimentsPage);
  const root = document.createElement("div");
  document.querySelector("main").replaceChildren(root);
  trouble(null);
  page(root, leaving.signal, id).catch(trouble);
}

addEventListener("hashchange", () => {
  show();
  document.querySelector("main").focus({ preventScroll: true });
  scrollTo(0, 0);
});
show();
