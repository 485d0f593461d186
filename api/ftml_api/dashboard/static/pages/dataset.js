// One data set: a first experiment on it, its versions, and what uses it.

import { go, link } from "../core/address.js";
import { datasetPath, list, send } from "../core/api.js";
import { useGet, useList } from "../core/live.js";
import { useAllowed } from "../core/me.js";
import { bytes, count, counted, moment, sizeText, versionText } from "../core/words.js";
import { Button } from "../parts/controls.js";
import {
  Badge, Card, ExperimentLink, Facts, Heading, Loaded, Missing, Notes, Notice, Table,
} from "../parts/layout.js";
import { ask, confirmed } from "../parts/overlays.js";
import { html } from "../vendor/preact.js";
import { Fit } from "./fit.js";

const USERS = 10;

const named = (experiment) => html`<${ExperimentLink} experiment=${experiment} />`;
const allUsers = (dataset) => html`<a href=${link([], { dataset })}>See them all</a>`;

export function DatasetPage({ id: name, view }) {
  const found = useGet(datasetPath(name), { hash: view.get("version") }, { every: 10 });
  const allowed = useAllowed(found.data?.owner) && found.data;
  if (found.error?.status === 404) return html`<${Missing} what="This data set" />`;

  function content(dataset) {
    const { hash, info, owner, versions } = dataset;
    return html`
      <${Facts} facts=${[sizeText(info), `uploaded by ${owner}, ${versionText(dataset)}`]} />
      ${hash !== versions[0].hash && html`<${Notice}>
        This is an earlier version. <a href=${link(["data", name])}>See the latest</a>.
      <//>`}
      <${Notes} notes=${info.notes} />
      <${Fit} dataset=${dataset} view=${view} />
      <${Users} ...${dataset} />
      <${Versions} ...${dataset} />`;
  }

  return html`<${Heading} title=${name}>
      <${Button} off=${!allowed} action=${() => remove(found.data)}>Delete<//>
    <//>
    <${Loaded} from=${found}>${content}<//>`;
}

async function remove({ name, versions }) {
  const { items, more } = await list("experiments", { dataset: name }, null, USERS);
  if (items.length) {
    const content = html`<p>It can be deleted once these experiments have been.</p>
      <ul>${items.map((user) => html`<li>${named(user)}</li>`)}</ul>${more && allUsers(name)}`;
    return ask(`${name} is in use`, content, { Close: "" });
  }
  const lost = versions.length > 1 ? `All ${versions.length} of its versions` : "It";
  if (!(await confirmed(`Delete the data set ${name}?`, `${lost} will be removed.`))) return;
  await send("DELETE", datasetPath(name));
  go(["data"]);
}

function Users({ name, versions }) {
  const { data } = useList("experiments", { dataset: name }, USERS, { every: 5 });
  if (!data?.items.length) return null;
  const version = ({ spec }) => versions.filter(({ hash }) => hash === spec.data.hash);
  const columns = [
    { title: "Name", lead: true, cell: named },
    { title: "State", lead: true, cell: ({ state }) => html`<${Badge} state=${state} />` },
    { title: "Version", cell: (user) => version(user).map(versionText) },
  ];
  return html`<${Card} title="Experiments on it" controls=${data.more && allUsers(name)}>
    <${Table} name="Experiments" columns=${columns} rows=${data.items} />
  <//>`;
}

function Versions({ name, versions }) {
  const uploaded = ({ hash, created_at }) =>
    html`<a href=${link(["data", name], { version: hash })}>${moment(created_at)}</a>
      ${hash === versions[0].hash && " (latest)"}`;
  const columns = [
    { title: "Uploaded", lead: true, cell: uploaded },
    { title: "Rows", numeric: true, cell: ({ rows }) => count(rows) },
    { title: "Stored", numeric: true, cell: ({ size }) => bytes(size) },
    { title: "Content hash", cell: ({ hash }) => html`<code class="wrap">${hash}</code>` },
  ];
  return html`<${Card} title=${counted(versions.length, "version")}>
    <${Table} name="Versions" columns=${columns} rows=${versions} />
  <//>`;
}
