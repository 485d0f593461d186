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
const AXIS_WIDTH = 76;
const LABELS_WIDTH = 170;

/** The last drawing stays until the next is ready, so a live chart does not flicker. */
export function Drawing({ spec }) {
  const [area, drawn] = [useRef(), useRef()];
  const text = useMemo(() => JSON.stringify(spec), [spec]);
  useLayoutEffect(() => {
    let wanted = true;
    import("../vega.js").then(async () => {
      const holder = document.createElement("div");
      const fresh = wanted && (await window.vegaEmbed(holder, JSON.parse(text), OPTIONS));
      if (!wanted) return fresh && fresh.finalize();
      drawn.current?.finalize();
      drawn.current = fresh;
      area.current.replaceChildren(holder);
    });
    return () => (wanted = false);
  }, [text]);
  useLayoutEffect(
    () => () => {
      drawn.current?.finalize();
      document.getElementById("vg-tooltip-element")?.classList.remove("visible");
    },
    [],
  );
  return html`<div ref=${area} class="chart" />`;
}

/** `[ref, width]` of an element. Small changes are ignored, since each would fetch a figure. */
function useWidth() {
  const [node, [width, setWidth]] = [useRef(), useState(0)];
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

/**
 * The figure at `path` for `query`. A `labelled` one has a named row for each method, and sets its
 * own height. A `bare` one leaves its legend to the page.
 */
export function Chart({ title, controls, path, query, live, about, labelled, bare }) {
  const [node, room] = useWidth();
  const width = Math.max(120, Math.min(1200, room - (labelled ? LABELS_WIDTH : AXIS_WIDTH)));
  const height = labelled ? null : Math.round(Math.max(200, Math.min(280, 0.6 * width)));
  const figure = useGet(room > 0 && path, { ...query, width, height, theme: theme.use() }, live);
  const spec = useMemo(
    () => figure.data && (bare ? unkeyed(figure.data) : figure.data),
    [figure.data],
  );
  const saver = (format) => html`<${Button} class="small" aria-label="${title} as ${format}"
    action=${() => download(path, { ...query, format: format.toLowerCase() })}>${format}<//>`;
  const content = () =>
    spec
      ? html`<${Drawing} spec=${spec} />
          <p class="muted">${bare && !labelled && spec.description} ${about}</p>
          <div class="actions saving">${["PNG", "SVG", "PDF"].map(saver)}</div>`
      : html`<${Empty}>${live?.paced ? "Nothing to draw yet." : "Nothing to draw."}<//>`;
  return html`<${Card} title=${title} controls=${controls}>
    <div ref=${node} class="figure"><${Loaded} from=${figure}>${content}<//></div>
  <//>`;
}

/** The spec without the legend of any channel. */
const unkeyed = (spec) =>
  JSON.parse(
    JSON.stringify(spec, (key, value) => (key === "legend" && !value?.orient ? null : value)),
  );
