// The frame, and the page that the address names.

import { address } from "./core/address.js";
import { offline } from "./core/api.js";
import { useGet } from "./core/live.js";
import { me } from "./core/me.js";
import { session, signOut } from "./core/session.js";
import { switchTheme, theme } from "./core/theme.js";
import { ExperimentPage } from "./experiment/page.js";
import { ComparePage } from "./pages/compare.js";
import { DataPage } from "./pages/data.js";
import { DatasetPage } from "./pages/dataset.js";
import { EditorPage } from "./pages/editor.js";
import { ExperimentsPage } from "./pages/experiments.js";
import { WorkersPage } from "./pages/workers.js";
import { Menu, Overlays, dismissQuestion } from "./parts/overlays.js";
import { html, render, useLayoutEffect, useRef } from "./vendor/preact.js";

const NAVIGATION = { "": "Experiments", new: "New", data: "Data", workers: "Workers" };

function pageFor(section, id) {
  if (section === "new") return EditorPage;
  if (section === "data") return id ? DatasetPage : DataPage;
  if (section === "workers") return WorkersPage;
  if (section === "compare") return ComparePage;
  return id ? ExperimentPage : ExperimentsPage;
}

function Header({ section }) {
  // Asking again while there is no answer is also how the page learns that the server is back.
  const { data: person } = useGet("me", {}, { every: offline.use() ? 2 : 60 });
  useLayoutEffect(() => me.set(person), [person]);
  const current = Object.hasOwn(NAVIGATION, section) ? section : "";
  const entry = ([path, text]) =>
    html`<a href="#/${path}" aria-current=${path === current ? "page" : null}>${text}</a>`;
  return html`<header><div class="bar">
    <a class="brand" href="#/" aria-label="ftml">
      <img src="static/icon.svg" alt="" width="24" height="24" /><span>ftml</span>
    </a>
    <nav aria-label="Pages">${Object.entries(NAVIGATION).map(entry)}</nav>
    <${Menu} label=${html`<span class="person">${person?.name ?? "Settings"}</span>`}>
      ${person && html`<p class="muted">Your role is ${person.role}.</p>`}
      <button onClick=${switchTheme}>${theme.use() === "dark" ? "Light" : "Dark"} theme</button>
      ${session() && html`<button onClick=${signOut}>Sign out</button>`}
    <//>
  </div></header>`;
}

function App() {
  const { path, view } = address.use();
  const [section, id, tab] = path;
  const [main, place] = [useRef(), `${section}/${id}`];
  useLayoutEffect(
    () => () => {
      dismissQuestion();
      main.current.focus({ preventScroll: true });
      scrollTo(0, 0);
    },
    [place],
  );
  return html`<${Header} section=${section} />
    <main ref=${main} class="stack" tabindex="-1">
      <${pageFor(section, id)} key=${place} id=${id} tab=${tab} view=${view} />
    </main>
    <${Overlays} />`;
}

document.body.replaceChildren();
render(html`<${App} />`, document.body);
