// The log, followed live. Each request asks only for what came after the last.

import { read } from "../core/api.js";
import { useLoaded } from "../core/live.js";
import { Card, Empty, Loaded } from "../parts/layout.js";
import { html, useLayoutEffect, useRef } from "../vendor/preact.js";

const MAX_ENTRIES = 2000;
const CLOCK = new Intl.DateTimeFormat([], { timeStyle: "medium" });

export function Log({ path, live }) {
  const kept = useRef({ items: [], dropped: false });
  async function load(signal) {
    for (;;) {
      const query = { after: kept.current.items.at(-1)?.position };
      const page = await read(`${path}/logs`, { query, signal });
      const items = [...kept.current.items, ...page.items];
      const dropped = kept.current.dropped || page.dropped || items.length > MAX_ENTRIES;
      kept.current = { items: items.slice(-MAX_ENTRIES), dropped };
      if (!page.next_cursor) return kept.current;
    }
  }
  const found = useLoaded(path, load, { ...live, every: live.paced && 2 });
  const content = ({ items, dropped }) =>
    items.length
      ? html`${dropped && html`<p class="muted">Earlier entries are left out.</p>`}
          <${Lines} items=${items} />`
      : html`<${Empty}>The log is empty.<//>`;
  return html`<${Card} title="Log"><${Loaded} from=${found}>${content}<//><//>`;
}

/** It scrolls with new entries, unless the reader has scrolled up. */
function Lines({ items }) {
  const [node, atEnd] = [useRef(), useRef(true)];
  useLayoutEffect(
    () => void (atEnd.current && node.current.scrollTo(0, node.current.scrollHeight)),
  );
  const scrolled = ({ target }) =>
    (atEnd.current = target.scrollHeight - target.scrollTop - target.clientHeight < 24);
  const line = ({ position, time, source, text }) => html`<div key=${position} class=${source}>
    <time>${CLOCK.format(new Date(time))}</time><pre>${text}</pre>
  </div>`;
  return html`<div ref=${node} class="log" role="log" aria-label="Entries" tabindex="0"
    onScroll=${scrolled}>
    ${items.map(line)}
  </div>`;
}
