// The server's Vega-Lite figures, drawn to fit and downloaded at paper size.

import { download } from "../core/api.js";
import { useGet } from "../core/live.js";
import { theme } from "../core/theme.js";
import { html, useLayoutEffect, useMemo, useRef, useState } from "../vendor/preact.js";
import { Button } from "./controls.js";
import { Card, Empty, Loaded } from "./layout.js";

// `ast` interprets expressions, and the two style options leave styling to style.css. Without
// them Vega would need `eval` and inline styles, which the page's policy forbids.
const OPTIONS = {
  ast: true,
  renderer: "svg",
  actions: false,
  defaultStyle: false,
  tooltip: { disableDefaultStyle: true },
};
// In pixels.
const AXIS_WIDTH = 76;
const LABELS_WIDTH = 170;
const LEAST_PANEL = 320;
const GAP = 50;
const UNDRAWN = "The code that draws charts could not be fetched. Reload the page.";

/** Whether Vega has loaded. A reload or a lost connection cuts it short. */
const vega = () => import("../vega.js").then(() => true, () => false);

/** `[ref, width]` of an element. Small changes are ignored, since each would draw anew. */
function useWidth() {
  const node = useRef();
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const element = node.current;
    const measure = () =>
      setWidth((last) => (Math.abs(element.clientWidth - last) > 24 ? element.clientWidth : last));
    const resizing = new ResizeObserver(measure);
    resizing.observe(element);
    measure();
    return () => resizing.disconnect();
  }, []);
  return [node, width];
}

const withoutLegends = (key, value) => (key === "legend" && !value?.orient ? null : value);

/**
 * A spec with as many panels in a row as fit. A `bare` one leaves its legend to the page. The last
 * drawing stays until the next is ready, so a live chart does not flicker.
 */
export function Drawing({ spec, bare }) {
  const [[area, room], drawn] = [useWidth(), useRef()];
  const text = useMemo(() => JSON.stringify(spec, bare && withoutLegends), [spec]);
  const across = Math.max(1, Math.floor(room / ((spec.concat?.[0].width ?? room) + GAP)));
  useLayoutEffect(() => {
    let wanted = room > 0;
    vega().then(async (isThere) => {
      if (!isThere) return wanted && area.current.replaceChildren(UNDRAWN);
      const holder = document.createElement("div");
      const fitted = { ...JSON.parse(text), ...(spec.concat && { columns: across }) };
      const fresh = wanted && (await window.vegaEmbed(holder, fitted, OPTIONS));
      if (!wanted) return fresh && fresh.finalize();
      drawn.current?.finalize();
      drawn.current = fresh;
      area.current.replaceChildren(holder);
    });
    return () => (wanted = false);
  }, [text, across, room > 0]);
  useLayoutEffect(() => () => {
    drawn.current?.finalize();
    document.getElementById("vg-tooltip-element")?.classList.remove("visible");
  }, []);
  return html`<div ref=${area} class="chart" />`;
}

/** The figure at `path`. A `labelled` one has a named row for each method, and sets its height. */
export function Chart({ title, controls, path, query, live, about, labelled, bare, panels = 1 }) {
  const [node, room] = useWidth();
  const share = Math.floor(room / Math.max(1, Math.min(panels, Math.floor(room / LEAST_PANEL))));
  const width = Math.max(120, Math.min(1200, share - (labelled ? LABELS_WIDTH : AXIS_WIDTH)));
  const height = labelled ? null : Math.round(Math.max(200, Math.min(280, 0.6 * width)));
  const figure = useGet(room > 0 && path, { ...query, width, height, theme: theme.use() }, live);
  // Vega starts up while the server works on the figure.
  useLayoutEffect(() => void (room > 0 && vega()), [room > 0]);
  const saver = (format) => html`<${Button} class="small" aria-label="${title} as ${format}"
    action=${() => download(path, { ...query, format: format.toLowerCase() })}>${format}<//>`;

  function content(spec) {
    if (!spec) return html`<${Empty}>Nothing to draw${live.paced && " yet"}.<//>`;
    return html`<${Drawing} spec=${spec} bare=${bare} />
      <p class="muted">${bare && !labelled && spec.description} ${about}</p>
      <div class="actions saving">${["PNG", "SVG", "PDF"].map(saver)}</div>`;
  }

  return html`<${Card} title=${title} controls=${controls}>
    <div ref=${node} class="figure"><${Loaded} from=${figure}>${content}<//></div>
  <//>`;
}
