// Uploading data sets, seeing how they were read, and starting a spec from one.

import { Refusal, list, request, upload } from "./api.js";
import {
  button,
  card,
  confirmDeletion,
  el,
  empty,
  fill,
  heading,
  noteList,
  picker,
  table,
} from "./dom.js";
import { edit } from "./editor.js";
import { count, counted, moment } from "./words.js";

const MAX_COLUMNS = 500;
// For each of the form's fields, its label and then its choices. With none, it is typed.
const OPTIONS = {
  format: ["Format", "table", "miniwiki", "images", "omniglot", "mini-imagenet"],
  separator: ["Separator", ",", ";", "|", "tab", "space"],
  decimal: ["Decimal mark", "point", "comma"],
  date_order: ["Date order", "day-first", "month-first"],
  header_row: ["Header row"],
  missing: ["Missing cells"],
  sheet: ["Sheet"],
  encoding: ["Encoding"],
  image_size: ["Picture size"],
};

export async function datasetsPage(root, signal) {
  const stored = el("div", { class: "stack" });
  async function refresh(opened) {
    const { items } = await list("datasets", {}, signal);
    const cards = items.map((dataset) => datasetCard(dataset, dataset.name === opened, refresh));
    stored.replaceChildren(
      ...(cards.length ? cards : [el("div", { class: "card" }, empty("No data sets yet."))]),
    );
    stored.querySelector("[open] summary")?.focus();
  }
  root.append(heading("Data"), el("div", { class: "stack" }, uploadCard(refresh), stored));
  await refresh();
}

function uploadCard(refresh) {
  const field = (label, control) => {
    const error = el("span", { class: "error", id: `${control.name}-error`, role: "alert" });
    control.setAttribute("aria-describedby", error.id);
    return el("div", {}, el("label", { class: "field" }, label, control), error);
  };
  const name = el("input", { name: "name", required: true, maxlength: 200 });
  const suggest = () =>
    (name.value ||= file.files[0]?.name.split(".")[0].replace(/[^\w-]+/g, "-") ?? "");
  const file = el("input", {
    name: "file",
    type: "file",
    required: true,
    multiple: true,
    onchange: suggest,
  });
  const options = Object.entries(OPTIONS).map(([key, [label, ...choices]]) => {
    const offered = ["", ...choices].map((value) => el("option", { value }, value || "as found"));
    const attributes = { name: key, "aria-label": label };
    return field(
      label,
      choices.length
        ? el("select", attributes, offered)
        : el("input", { ...attributes, placeholder: "as found" }),
    );
  });
  const more = el(
    "details",
    {},
    el("summary", {}, "Reading options"),
    el("div", { class: "fields" }, options),
  );
  const status = el("span", { class: "muted", role: "status" });

  async function send() {
    if (!form.reportValidity()) return;
    for (const error of form.querySelectorAll(".error")) error.replaceChildren();
    for (const control of form.elements) control.ariaInvalid = null;
    const body = new FormData();
    for (const [key, value] of new FormData(form)) if (value !== "") body.append(key, value);
    try {
      const report = (share) =>
        fill(status, share < 1 ? `Sending: ${Math.floor(100 * share)}%` : "Reading…");
      const dataset = await upload("datasets", body, report);
      form.reset();
      await refresh(dataset.name);
    } catch (error) {
      if (!(error instanceof Refusal && error.status)) throw error;
      for (const fault of error.faults) {
        const own = form.elements.namedItem(fault.field);
        const control = own ?? file;
        more.open ||= more.contains(control) || fault.cause.includes(" --");
        control.ariaInvalid = "true";
        const where = own || !fault.field ? "" : `${fault.field}: `;
        document.getElementById(`${control.name}-error`).append(where, fault.cause, " ");
      }
    } finally {
      fill(status);
    }
  }

  const submit = button("Upload", send, { class: "primary", type: "submit" });
  submit.addEventListener("click", (event) => event.preventDefault());
  const about =
    "A table with a row for each example, as CSV, Parquet or Excel; or an archive with a folder of pictures for each class.";
  const form = el(
    "form",
    { class: "stack" },
    el("p", { class: "muted" }, about),
    el("div", { class: "fields wide" }, field("File", file), field("Name", name)),
    more,
    el("div", { class: "actions" }, submit, status),
  );
  return card("Upload", [], form);
}

function datasetCard({ name, hash, info, created_at }, open, refresh) {
  const pictures = info.format === "images";
  const size = pictures
    ? counted(info.rows, "picture")
    : `${counted(info.rows, "row")}, ${counted(info.columns.length, "column")}`;
  const remove = async () => {
    if (!(await confirmDeletion(`the data set ${name}`))) return;
    await request(`datasets/${encodeURIComponent(name)}`, { method: "DELETE" });
    await refresh();
  };
  const rows = info.columns
    .slice(0, MAX_COLUMNS)
    .map((c) => [c.name, c.type, count(c.missing), c.example]);
  const summary = el(
    "summary",
    {},
    el("h2", {}, name),
    el("span", { class: "muted" }, `${size} · ${moment(created_at)}`),
  );
  return el(
    "details",
    { class: "card", open },
    summary,
    el(
      "div",
      { class: "stack" },
      el(
        "div",
        { class: "controls" },
        pictures ? fewshotStarter(name) : regretStarter(name, info),
        button("Delete", remove),
      ),
      noteList(info.notes),
      rows.length > 0 &&
        el(
          "div",
          { class: "tall" },
          table(`Columns of ${name}`, ["Column", "Type", "Missing", "First value"], rows, [2]),
        ),
      el("p", { class: "muted wrap" }, "Content hash ", el("code", {}, hash)),
    ),
  );
}

const quoted = JSON.stringify;

/** A form that opens the editor on some lines, once each of its choices is made. */
function starter(lines, choices = []) {
  for (const choice of choices) choice.control.required = true;
  const onsubmit = (event) => {
    event.preventDefault();
    edit(`${lines().join("\n")}\n`);
  };
  return el(
    "form",
    { class: "controls", onsubmit },
    choices,
    el("button", { class: "primary" }, "Write a spec"),
  );
}

function regretStarter(name, { columns }) {
  const [task, target, loss] = ["Task column", "Target column", "Predict"].map((label) =>
    picker(label),
  );
  const names = columns.map((column) => [column.name, column.name]);
  const named = (pattern) => columns.find((column) => pattern.test(column.name))?.name ?? "";
  task.offer([["", "choose…"], ...names], named(/^task$/i));
  target.offer([["", "choose…"], ...names], named(/^(label|class|target)$/i));
  loss.offer(
    [
      ["squared", "a number"],
      ["logistic", "a class"],
    ],
    named(/^(label|class)$/i) ? "logistic" : "squared",
  );
  const lines = () => [
    `name: ${quoted(name)}`,
    "kind: regret",
    "data:",
    `  dataset: ${quoted(name)}`,
    `  task_column: ${quoted(task.value)}`,
    `  target_column: ${quoted(target.value)}`,
    "  drop_columns: []",
    `loss: ${loss.value}`,
    "methods: [auto, pooled, fal, single_task]",
    "seeds: 8",
    "evaluate: {test_tasks: 0.2, shots: 5}",
  ];
  return starter(
    lines,
    [task, target, loss].map(({ node }) => node),
  );
}

function fewshotStarter(name) {
  const data = `data: {dataset: ${quoted(name)}, ways: 5, shots: 1}`;
  return starter(() => [
    `name: ${quoted(name)}`,
    "kind: fewshot",
    data,
    "methods: [reptile]",
    "seeds: 2",
  ]);
}
