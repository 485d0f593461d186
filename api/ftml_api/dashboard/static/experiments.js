// The list of experiments.

import { list } from "./api.js";
import {
  badge,
  coalesced,
  el,
  empty,
  fill,
  heading,
  picker,
  progressBar,
  repeat,
  showMore,
  table,
  trouble,
} from "./dom.js";
import { isActive, moment, runCounts, timeLeft } from "./words.js";

const PAGE = 50;
const STATES = ["queued", "running", "succeeded", "failed", "cancelled"];

export async function experimentsPage(root, signal) {
  let most = PAGE;
  const refresh = coalesced(async () => {
    const query = { name: name.value.trim(), state: state.value, kind: kind.value };
    const { items, more } = await list("experiments", query, signal, most);
    const filtered = Object.values(query).some(Boolean);
    filters.hidden = !items.length && !filtered;
    if (!items.length)
      return fill(body, filtered ? empty("No experiment fits these filters.") : welcome());
    fill(
      body,
      table("Experiments", ["Name", "State", "Runs", "Kind", "Created"], items.map(row)),
      more && showMore(lengthen),
    );
  });
  function lengthen() {
    most += PAGE;
    return refresh();
  }
  const filter = () => refresh().catch(trouble);
  const name = el("input", {
    type: "search",
    placeholder: "Filter by name or id",
    "aria-label": "Filter by name or id",
    maxlength: 200,
    oninput: filter,
  });
  const [state, kind] = [picker("State", filter), picker("Kind", filter)];
  state.offer([["", "any"], ...STATES.map((value) => [value, value])]);
  kind.offer([
    ["", "any"],
    ["regret", "regret"],
    ["fewshot", "fewshot"],
  ]);
  const filters = el(
    "div",
    { class: "controls filters", hidden: true },
    name,
    state.node,
    kind.node,
  );
  const body = el("div", { class: "experiments" });
  root.append(
    heading("Experiments", el("a", { class: "button primary", href: "#/new" }, "New experiment")),
    el("div", { class: "card" }, filters, body),
  );
  await repeat(signal, refresh);
}

function row(experiment) {
  const { id, name, state, progress, waiting } = experiment;
  const running = state === "running" && [progressBar(progress), timeLeft(progress)];
  return [
    [
      el("a", { href: `#/experiments/${id}`, class: "name" }, name ?? "Unnamed"),
      el("code", { class: "sub" }, id),
    ],
    badge(state),
    [
      runCounts(progress),
      isActive(experiment) && el("span", { class: "sub" }, waiting ?? running),
    ],
    experiment.kind,
    moment(experiment.created_at),
  ];
}

function welcome() {
  const link = (href, text) => el("a", { href }, text);
  return empty(
    el("h2", {}, "No experiments yet"),
    el(
      "p",
      {},
      link("#/new", "Start from an example"),
      ", which needs no data, or ",
      link("#/data", "upload a table"),
      ".",
    ),
  );
}
