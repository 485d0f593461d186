// The workers, and what waits for them.

import { get } from "./api.js";
import { card, el, empty, fill, heading, repeat, table } from "./dom.js";
import { count, duration, moment, pluginText } from "./words.js";

export async function workersPage(root, signal) {
  const [workers, queues] = [el("div"), el("div")];
  root.append(
    heading("Workers"),
    el("div", { class: "stack" }, card("Live workers", [], workers), card("Queue", [], queues)),
  );
  await repeat(signal, async () => {
    const found = await get("workers", { limit: 10_000 }, signal);
    fill(workers, workerTable(found.items));
    fill(queues, queueTable(found.queues.filter((queue) => queue.batches)));
  });
}

function workerTable(workers) {
  if (!workers.length)
    return empty("No worker is alive. Start one with ", el("code", {}, "ftml worker"), ".");
  const plugins = workers.map((worker) =>
    [...worker.plugins.map(pluginText), ...worker.plugin_failures].join("\n"),
  );
  const headers = ["Host", "Device", "State", "Experiment", "Started"];
  if (plugins.some(Boolean)) headers.push("Plug-ins");
  const rows = workers.map(({ host, pid, device, state, experiment_id: id, started_at }, index) => [
    [host, el("span", { class: "sub" }, `process ${pid}`)],
    device,
    state,
    id ? el("a", { href: `#/experiments/${id}` }, el("code", {}, id)) : "–",
    moment(started_at),
    ...(plugins.some(Boolean) ? [el("span", { class: "wrap" }, plugins[index] || "–")] : []),
  ]);
  return table("Workers", headers, rows);
}

function queueTable(queues) {
  if (!queues.length) return empty("Nothing is waiting.");
  const rows = queues.map((queue) => [
    queue.device,
    count(queue.batches),
    count(queue.runs),
    duration(queue.oldest_seconds),
  ]);
  return table("Queue", ["Device asked for", "Batches", "Runs", "Longest wait"], rows, [1, 2, 3]);
}
