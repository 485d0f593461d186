// A card that draws one of the server's Vega-Lite figures, and downloads it at paper size.

import { download, get } from "./api.js";
import { button, card, coalesced, el, empty, trouble } from "./dom.js";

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

/**
 * `query()` gives the figure's parameters, and `absent()` the words for when there is none.
 * A `labelled` figure has a named row for each method, and sets its own height.
 */
export function chartCard(title, controls, path, signal, { query, absent, labelled }) {
  const area = el("div", { class: "chart" }, empty("Loading…"));
  const saving = ["png", "svg", "pdf"].map((format) =>
    button(format.toUpperCase(), () => download(path, { ...query(), format }), {
      class: "small",
      "aria-label": `${title} as ${format.toUpperCase()}`,
    }),
  );
  const footer = el("div", { class: "actions saving", hidden: true }, saving);
  let drawn, drawnText, drawnWidth;

  const draw = coalesced(async () => {
    drawnWidth = area.clientWidth;
    const width = Math.max(
      120,
      Math.min(1200, drawnWidth - (labelled ? LABELS_WIDTH : AXIS_WIDTH)),
    );
    const height = labelled ? undefined : Math.round(Math.max(200, Math.min(280, 0.6 * width)));
    // Vega is imported here, so that it starts up while the server works on the figure.
    const figure = get(path, { ...query(), width, height }, signal);
    const [spec] = await Promise.all([figure, import("./vega.js")]);
    const text = spec && JSON.stringify(spec);
    if (spec && text === drawnText) return;
    const holder = spec ? el("div") : empty(absent());
    const fresh = spec && (await window.vegaEmbed(holder, spec, OPTIONS));
    drawn?.finalize();
    [drawn, drawnText] = [fresh, text];
    area.replaceChildren(holder);
    footer.hidden = !spec;
  });

  const resizing = new ResizeObserver(() => {
    if (drawn && area.clientWidth && Math.abs(area.clientWidth - drawnWidth) > 24)
      draw().catch(trouble);
  });
  resizing.observe(area);
  signal.addEventListener("abort", () => {
    resizing.disconnect();
    drawn?.finalize();
    document.getElementById("vg-tooltip-element")?.classList.remove("visible");
  });
  return { node: card(title, controls, area, footer), draw };
}
