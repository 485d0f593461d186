// One data set: a first experiment on it, its versions, and what uses it.

import { go, link } from "../core/address.js";
import { list, send } from "../core/api.js";
import { useGet, useList } from "../core/live.js";
import { useAllowed } from "../core/me.js";
import { bytes, count, counted, moment, versionText } from "../core/words.js";
import { Button } from "../parts/controls.js";
import {
  Badge,
  Card,
  ExperimentLink,
  Facts,
  Heading,
  Loaded,
  Missing,
  Notes,
  Notice,
  Table,
} from "../parts/layout.js";
import { ask, confirmed } from "../parts/overlays.js";
import { html } from "../vendor/preact.js";
import { sizeText } from "./data.js";
import { Fit } from "./fit.js";

const USERS = 10;

export function DatasetPage({ id: name, view }) {
  const path = `datasets/${encodeURIComponent(name)}`;
  const found = useGet(path, { hash: view.get("version") }, { every: 10 });
  const users = useList("experiments", { dataset: name }, USERS, { every: 5 });
  const allowed = useAllowed(found.data?.owner);
  if (found.error?.status === 404) return html`<${Missing} what="This data set" />`;

  async function remove() {
    const using = await list("experiments", { dataset: name }, null, USERS);
    if (using.items.length) {
      const item = (experiment) => html`<li><${ExperimentLink} experiment=${experiment} /></li>`;
      const content = html`<p>It can be deleted once these experiments have been.</p>
        <ul>${using.items.map(item)}</ul>${using.more && html`<${AllUsers} name=${name} />`}`;
      return ask(`${name} is in use`, content, { Close: "" });
    }
    const { length } = found.data.versions;
    const loss =
      length > 1 ? `All ${length} of its versions will be removed.` : "It will be removed.";
    if (!(await confirmed(`Delete the data set ${name}?`, loss))) return;
    await send("DELETE", path);
    go(["data"]);
  }

  function content(dataset) {
    const { hash, info, owner, versions } = dataset;
    const facts = [sizeText(info), `uploaded ${versionText(dataset)}`, owner && `by ${owner}`];
    return html`<${Facts} facts=${facts} />
      ${
        hash !== versions[0].hash &&
        html`<${Notice}>This is an earlier version. <a href=${link(["data", name])}>See the latest</a>.<//>`
      }
      <${Notes} notes=${info.notes} />
      <${Fit} dataset=${dataset} view=${view} />
      ${users.data?.items.length > 0 && html`<${Users} dataset=${dataset} ...${users.data} />`}
      <${Versions} dataset=${dataset} />`;
  }

  return html`<${Heading} title=${name}>
      <${Button} off=${!allowed || !found.data} action=${remove}>Delete<//>
    <//>
    <${Loaded} from=${found}>${content}<//>`;
}

const AllUsers = ({ name }) => html`<a href=${link([], { dataset: name })}>See them all</a>`;

function Users({ dataset: { name, versions }, items, more }) {
  const version = ({ spec }) => versions.find(({ hash }) => hash === spec.data.hash);
  const columns = [
    {
      title: "Name",
      lead: true,
      cell: (experiment) => html`<${ExperimentLink} experiment=${experiment} />`,
    },
    { title: "State", lead: true, cell: ({ state }) => html`<${Badge} state=${state} />` },
    {
      title: "Version",
      cell: (experiment) => version(experiment) && versionText(version(experiment)),
    },
  ];
  return html`<${Card} title="Experiments on it" controls=${more && html`<${AllUsers} name=${name} />`}>
    <${Table} name="Experiments" columns=${columns} rows=${items} rowKey=${({ id }) => id} />
  <//>`;
}

function Versions({ dataset: { name, versions } }) {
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
