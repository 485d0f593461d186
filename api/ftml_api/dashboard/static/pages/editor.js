// Writing and submitting a spec. A refusal is shown on the line that the server names.

import { choose, go, link } from "../core/address.js";
import { setup } from "../core/api.js";
import { discardDraft, drafts, edit, saveDraft, startDraft, submit } from "../core/drafts.js";
import { useLoaded } from "../core/live.js";
import { counted, moment } from "../core/words.js";
import { Button, Picker } from "../parts/controls.js";
import { Card, Heading, Notice, Prose, Table } from "../parts/layout.js";
import { announce, confirmed } from "../parts/overlays.js";
import { inFormWords } from "../parts/reading.js";
import { html, useLayoutEffect, useRef, useState } from "../vendor/preact.js";

export function EditorPage({ view }) {
  const all = drafts.use();
  const draft = all.find(({ id }) => id === view.get("draft"));
  const { data } = useLoaded("editor", () => Promise.all([setup(), import("../parts/code.js")]));
  const [{ examples = [] } = {}, code] = data ?? [];
  useLayoutEffect(() => {
    if (draft || !data) return;
    choose({ draft: all.find(({ unsent }) => unsent)?.id ?? startDraft(examples[0].text) });
  }, [draft, data, view]);
  const options = [["", "an example…"], ...examples.map(({ summary }, index) => [index, summary])];
  const example = examples.findIndex(({ text }) => text === draft?.text);
  const others = all.filter((other) => other.unsent && other !== draft);
  return html`
    <${Heading} title="New experiment" />
    <div class="card stack">
      <div class="controls">
        <${Picker} label="Start from" options=${options} value=${example < 0 ? "" : example}
          onPick=${(index) => index && edit(examples[index].text)} />
        <span class="muted">Or <a href="#/data">fit a table</a>, with no spec to write.</span>
      </div>
      ${draft && code && html`<${Editor} key=${draft.id} draft=${draft} code=${code} />`}
    </div>
    ${others.length > 0 && html`<${Card} title="Your other drafts">
      <${Table} name="Drafts" columns=${DRAFTS} rows=${others} />
    <//>`}`;
}

const faultText = ({ field, cause }) => inFormWords(field ? `\`${field}\`: ${cause}` : cause);

function Editor({ draft: { id, text }, code }) {
  const [host, editor, footer] = [useRef(), useRef(), useRef()];
  const [faults, setFaults] = useState([]);
  const latest = () => drafts.get().find((draft) => draft.id === id);

  function onType(text) {
    try {
      saveDraft({ id, text, unsent: true });
    } catch {
      announce("The browser has no room to keep this draft. Discard others, or copy it.", "bad");
    }
  }

  async function run() {
    const { text } = latest();
    try {
      const experiment = await submit(text);
      if (latest()?.text === text) saveDraft({ id, text });
      go(["experiments", experiment.id]);
    } catch (error) {
      if (!error.faults || error.passing) throw error;
      setFaults(error.faults);
    }
  }

  useLayoutEffect(() => {
    const onRun = () => footer.current.querySelector("button").click();
    editor.current = code.createEditor(host.current, text, { onType, onRun });
    return editor.current.destroy;
  }, []);
  useLayoutEffect(() => editor.current.follow(latest().text), [text]);
  useLayoutEffect(() => {
    const marked = (fault) => ({ ...fault, text: faultText(fault).replaceAll("`", "") });
    editor.current.mark(faults.filter(({ line }) => line).map(marked));
  }, [faults]);

  const item = (fault) =>
    html`<li>${fault.line && `Line ${fault.line}: `}<${Prose} text=${faultText(fault)} /></li>`;
  return html`
    <div ref=${host} class="editor" />
    <div id="faults" role="alert">
      ${faults.length > 0 && html`<${Notice} tone="bad">
        <strong>Nothing was queued.</strong><ul>${faults.map(item)}</ul>
      <//>`}
    </div>
    <div ref=${footer} class="actions">
      <${Button} class="primary" action=${run}>Run experiment<//>
      <span class="muted">YAML or JSON. Ctrl+Enter runs it. This browser keeps what you type.</span>
    </div>`;
}

function opener({ id, text }) {
  const [line] = text.match(/^name:.*/m) ?? text.match(/\S.*/) ?? ["Empty"];
  return html`<a href=${link(["new"], { draft: id })}>${line.slice(0, 80)}</a>`;
}

function discarder({ id, text }) {
  async function discard() {
    const loss = `Its ${counted(text.trimEnd().split("\n").length, "line")} will be lost.`;
    if (await confirmed("Discard this draft?", loss, "Discard")) discardDraft(id);
  }
  return html`<${Button} class="small" action=${discard}>Discard<//>`;
}

const DRAFTS = [
  { title: "Draft", lead: true, cell: opener },
  { title: "Last typed", cell: ({ at }) => moment(at) },
  { title: "Action", lead: true, cell: discarder },
];
