// Writing and submitting a spec. A refusal is shown on the line of its field.

import { Refusal, request, setup } from "./api.js";
import { button, el, fill, heading, picker } from "./dom.js";
import { lineOf } from "./locate.js";

/** Open the editor on this text. */
export function edit(text) {
  sessionStorage.setItem("draft", text);
  location.hash = "#/new";
}

export async function editorPage(root) {
  const { examples } = await setup;
  const text = el("textarea", {
    "aria-label": "Spec",
    "aria-describedby": "faults",
    spellcheck: "false",
    autocapitalize: "off",
    wrap: "off",
    oninput: () => set(text.value),
    onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && run.click(),
  });
  const marks = el("div", { class: "marks", "aria-hidden": "true" });
  const faults = el("div", { id: "faults", role: "alert" });
  const example = picker("Start from", () => example.value && set(examples[example.value].text));

  function set(value) {
    if (text.value !== value) text.value = value;
    text.rows = Math.max(14, value.split("\n").length + 1);
    text.ariaInvalid = null;
    sessionStorage.setItem("draft", value);
    marks.replaceChildren();
  }

  function refuse(refusal) {
    const causes = Map.groupBy(refusal.faults, (fault) => lineOf(fault, text.value));
    causes.delete(-1);
    marks.replaceChildren(...[...causes].map(([line, here]) => mark(line, here)));
    const items = refusal.faults.map(({ field, cause }) =>
      el("li", {}, field && [el("code", {}, field), ": "], cause),
    );
    fill(
      faults,
      el(
        "div",
        { class: "notice bad" },
        el("strong", {}, "Nothing was queued."),
        el("ul", {}, items),
      ),
    );
    text.ariaInvalid = "true";
  }

  async function submit() {
    fill(faults);
    try {
      const headers = { "Content-Type": "application/yaml" };
      const response = await request("experiments", { method: "POST", body: text.value, headers });
      location.hash = `#/experiments/${(await response.json()).id}`;
    } catch (error) {
      if (!(error instanceof Refusal && error.status >= 400 && error.status < 500)) throw error;
      refuse(error);
    }
  }

  const draft = sessionStorage.getItem("draft") ?? examples[0].text;
  const known = examples.findIndex((offered) => offered.text === draft);
  const options = examples.map(({ summary }, index) => [index, summary]);
  example.offer(known < 0 ? [["", "an example…"], ...options] : options, known < 0 ? "" : known);
  set(draft);
  const run = button("Run experiment", submit, { class: "primary" });
  const hint = el("span", { class: "muted" }, "YAML or JSON. Ctrl+Enter runs it.");
  root.append(
    heading("New experiment"),
    el(
      "div",
      { class: "card stack" },
      el("div", { class: "controls" }, example.node),
      el("div", { class: "editor" }, text, marks),
      faults,
      el("div", { class: "actions" }, run, hint),
    ),
  );
}

function mark(line, faults) {
  const causes = faults.map(({ field, cause }) =>
    field ? `${field.split(".").at(-1)}: ${cause}` : cause,
  );
  const node = el("div", { class: "mark" }, el("span", {}, `✕ ${causes.join("; ")}`));
  node.style.setProperty("--row", line);
  return node;
}
