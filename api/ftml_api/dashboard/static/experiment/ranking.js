// One of the server's tables of results, whose methods, columns and notes explain themselves.

import { meaningOfColumn, meaningOfNote } from "../core/glossary.js";
import { count } from "../core/words.js";
import { Notes, Prose, Table, classes } from "../parts/layout.js";
import { Term } from "../parts/overlays.js";
import { html } from "../vendor/preact.js";
import { metricMeaning } from "./view.js";

const MAX_ROWS = 1000;

export function Ranking({ table, meaningOf, modelLink }) {
  const { headers, metrics, settings, numeric, bold, caption, notes } = table;
  const rows = table.rows.slice(0, MAX_ROWS);
  // The settings of a single sweep point go in the caption, and not in columns.
  const onePoint = rows.length > 0 && rows.every(({ point }) => point === rows[0].point);
  const swept = headers.slice(0, onePoint ? settings : 0);
  const where = swept.map((path, index) => `${path} = ${rows[0].cells[index]}`).join(", ");

  function column(title, index) {
    const own = index >= settings && !metrics[index] && title;
    function cell({ cells, best, method }) {
      const text = html`<${Term} means=${own === "Method" && meaningOf(method)}>${cells[index]}<//>`;
      return best && bold.includes(index) ? html`<strong>${text}</strong>` : text;
    }
    const means = metricMeaning(metrics[index]) ?? meaningOfColumn(own);
    const lead = own === "Method" || own === "Rank";
    return { title, means, cell, lead, numeric: numeric.includes(index) };
  }

  function model({ model_run, method }) {
    if (!model_run) return "–";
    return html`<a href=${modelLink(model_run)} aria-label="Use the model of ${method}">Use</a>`;
  }

  const columns = [
    ...headers.map(column).slice(swept.length),
    modelLink && rows.some((row) => row.model_run) && { title: "Model", cell: model },
  ];
  const look = ({ best, failed, point }, index) =>
    classes({ best, unranked: failed, starts: index > 0 && point !== rows[index - 1].point });
  const cut = ` These are the first ${count(MAX_ROWS)} rows; a download has them all.`;
  return html`<div class="ranking">
    <${Table} name="Ranked methods" columns=${columns} rows=${rows} rowClass=${look} />
    <p class="muted caption">
      ${where && `At ${where}. `}<${Prose} text=${caption} />${table.rows.length > MAX_ROWS && cut}
    </p>
    <${Notes} notes=${notes} explain=${meaningOfNote} />
  </div>`;
}
