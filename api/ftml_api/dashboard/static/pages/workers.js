// The workers, and what waits for them.

import { link } from "../core/address.js";
import { useGet } from "../core/live.js";
import { count, duration, moment, pluginText } from "../core/words.js";
import { Card, Empty, Heading, Loaded, Table } from "../parts/layout.js";
import { html } from "../vendor/preact.js";

const QUEUE = [
  { title: "Device asked for", cell: (queue) => queue.device },
  { title: "Batches", numeric: true, cell: (queue) => count(queue.batches) },
  { title: "Runs", numeric: true, cell: (queue) => count(queue.runs) },
  { title: "Longest wait", numeric: true, cell: (queue) => duration(queue.oldest_seconds) },
];

export function WorkersPage() {
  const found = useGet("workers", { limit: 10_000 }, { every: 2 });
  const content = ({ items, queues }) => html`
    <${Card} title="Live workers"><${Workers} workers=${items} /><//>
    <${Card} title="Queue"><${Queues} queues=${queues.filter((queue) => queue.batches)} /><//>`;
  return html`<${Heading} title="Workers" /><${Loaded} from=${found}>${content}<//>`;
}

function Workers({ workers }) {
  if (!workers.length)
    return html`<${Empty}>No worker is alive. Start one with <code>ftml worker</code>.<//>`;
  const plugins = (worker) =>
    [...worker.plugins.map(pluginText), ...worker.plugin_failures].join("\n");
  const experiment = ({ experiment_id: id }) =>
    id ? html`<a href=${link(["experiments", id])}><code>${id}</code></a>` : "–";
  const host = (one) => html`${one.host}<span class="sub">process ${one.pid}</span>`;
  const state = (one) => html`${one.state}<span class="sub">${one.trouble}</span>`;
  const installed = (one) => html`<span class="wrap">${plugins(one) || "–"}</span>`;
  const columns = [
    { title: "Host", lead: true, cell: host },
    { title: "Device", cell: (worker) => worker.device },
    { title: "State", cell: state },
    { title: "Experiment", cell: experiment },
    { title: "Started", cell: (worker) => moment(worker.started_at) },
    workers.some(plugins) && { title: "Plug-ins", cell: installed },
  ];
  return html`<${Table} name="Workers" columns=${columns} rows=${workers} />`;
}

const Queues = ({ queues }) =>
  queues.length
    ? html`<${Table} name="Waiting batches" columns=${QUEUE} rows=${queues} />`
    : html`<${Empty}>Nothing is waiting.<//>`;
