// Uploading data sets, and the list of them. An upload goes on while other pages are visited.

import { address, go, link } from "../core/address.js";
import { upload } from "../core/api.js";
import { useList } from "../core/live.js";
import { useAllowed } from "../core/me.js";
import { shared } from "../core/shared.js";
import { count, moment, sizeText } from "../core/words.js";
import { Field, FileField, useAction } from "../parts/controls.js";
import { Card, Empty, Heading, Loaded, Table } from "../parts/layout.js";
import { announce } from "../parts/overlays.js";
import { ReadingOptions, causesFor, formData } from "../parts/reading.js";
import { html, useLayoutEffect, useRef } from "../vendor/preact.js";

const BLANK = { files: [], typed: null, options: {}, faults: [], sent: null };
const SUFFIXES = /(\.(csv|tsv|txt|dat|data|parquet|xlsx|zip|tar|tgz|gz|xz|bz2))+$/i;

const form = shared(BLANK);
const change = (some) => form.set({ ...form.get(), ...some });
const nameIn = ({ typed, files }) =>
  typed ?? files[0]?.name.replace(SUFFIXES, "").trim().normalize() ?? "";

addEventListener("beforeunload", (event) => form.get().sent !== null && event.preventDefault());

const TAKEN = `A data set has this name. The upload becomes its latest version, and experiments
  keep the one that they ran on.`;

const named = ({ name }) => html`<a class="name" href=${link(["data", name])}>${name}</a>`;

const COLUMNS = [
  { title: "Name", lead: true, cell: named },
  { title: "Size", cell: ({ info }) => sizeText(info) },
  { title: "Versions", numeric: true, cell: ({ versions }) => count(versions.length) },
  { title: "Uploaded", cell: ({ created_at }) => moment(created_at) },
];

export function DataPage() {
  const found = useList("datasets", {}, Infinity, { every: 10 });
  const content = ({ items }) =>
    items.length
      ? html`<${Table} name="Stored data sets" columns=${COLUMNS} rows=${items} />`
      : html`<${Empty}>No data sets yet.<//>`;
  return html`<${Heading} title="Data" />
    ${useAllowed() && html`<${Upload} stored=${found.data?.items ?? []} />`}
    <${Card} title="Data sets"><${Loaded} from=${found}>${content}<//><//>`;
}

async function sendForm() {
  const [{ files, options }, name] = [form.get(), nameIn(form.get()).trim()];
  const stayed = () => address.get().path.join("/") === "data";
  change({ sent: 0, faults: [] });
  try {
    const body = formData({ ...options, name, file: files });
    const { versions } = await upload("datasets", body, (sent) => change({ sent }));
    const kept = versions.length > 1 ? ` It now has ${versions.length} versions.` : "";
    form.set(BLANK);
    if (kept || !stayed()) announce(html`${named({ name })} was uploaded.${kept}`, "good");
    if (stayed()) go(["data", name]);
  } catch (error) {
    change({ sent: null, faults: error.faults ?? [] });
    if (!error.faults) throw error;
    if (!stayed()) announce(html`${name} was not uploaded. <a href="#/data">See why</a>.`, "bad");
  }
}

function Upload({ stored }) {
  const { files, options, faults, sent } = form.use();
  const node = useRef();
  const [run] = useAction(() => sent === null && sendForm());
  const name = nameIn(form.get());
  const exists = stored.some((dataset) => dataset.name === name.trim());
  // On a return to this page, the files are picked again.
  useLayoutEffect(() => {
    const picked = new DataTransfer();
    for (const file of files) picked.items.add(file);
    node.current.querySelector("[type=file]").files = picked.files;
  }, []);
  const error = (field) => causesFor(field, faults, ["file", "name"]);
  return html`<${Card} title="Upload">
    <form ref=${node} class="stack" onSubmit=${run}>
      <p class="muted">
        A table with a row for each example, as CSV, Parquet or Excel; or an archive with a folder
        of pictures for each class.
      </p>
      <fieldset class="stack" disabled=${sent !== null}>
        <div class="fields wide">
          <${FileField} label="File" required multiple error=${error("file")}
            onPick=${(files) => change({ files, faults: [] })} />
          <${Field} label="Name" required maxlength="200" value=${name} error=${error("name")}
            hint=${exists && html`<strong>${TAKEN}</strong>`}
            onInput=${(event) => change({ typed: event.target.value })}
            onBlur=${(event) => event.target.value || change({ typed: null })} />
        </div>
        <${ReadingOptions} values=${options} faults=${faults}
          onChange=${(options) => change({ options })} />
      </fieldset>
      <div class="actions">
        <button class="primary" aria-busy=${sent !== null || null}>
          Upload${exists && " a new version"}
        </button>
        <span class="muted" role="status">
          ${sent !== null && (sent < 1 ? `Sending: ${Math.floor(100 * sent)}%` : "Reading…")}
        </span>
      </div>
    </form>
  <//>`;
}
