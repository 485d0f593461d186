// The spec editor. It lives in a shadow root, where CodeMirror's styles need no inline `<style>`.

import * as cm from "../vendor/codemirror.js";

const LOOK = {
  "&": { border: "1px solid var(--edge)", borderRadius: "6px", overflow: "hidden" },
  "&.cm-focused": { outline: "2px solid var(--accent)" },
  ".cm-scroller": { font: "13px/22px var(--mono)" },
  ".cm-content": { minHeight: "310px", padding: "10px 0", caretColor: "var(--ink) !important" },
  ".cm-gutters": { border: 0, background: "var(--wash)", color: "var(--muted)" },
  ".faulty": { background: "var(--bad-wash)" },
  ".fault": {
    padding: "2px 8px",
    borderLeft: "4px solid var(--bad)",
    background: "var(--bad-wash)",
    color: "var(--bad)",
    font: "14px/1.45 var(--sans)",
    whiteSpace: "normal",
  },
};

const COLOURS = [
  { tag: cm.tags.definition(cm.tags.propertyName), color: "var(--accent)" },
  { tag: cm.tags.string, color: "var(--good)" },
  { tag: cm.tags.comment, color: "var(--muted)", fontStyle: "italic" },
];

class Cause extends cm.WidgetType {
  constructor(text) {
    super();
    this.text = text;
  }

  toDOM() {
    const properties = { className: "fault", textContent: this.text };
    return Object.assign(document.createElement("div"), properties);
  }
}

const setMarks = cm.StateEffect.define();

/** Marks move with their lines as the text changes, so that faults can be mended one by one. */
const marks = cm.StateField.define({
  create: () => cm.Decoration.none,
  update(marked, change) {
    const fresh = change.effects.find((effect) => effect.is(setMarks));
    if (fresh) return fresh.value;
    const untouched = (at) => {
      const { from, to } = change.startState.doc.lineAt(at);
      return !change.changes.touchesRange(from, to);
    };
    return marked.update({ filter: untouched }).map(change.changes);
  },
  provide: (field) => cm.EditorView.decorations.from(field),
});

/** Left to itself, Chromium would keep the replaced text's colour with a forbidden inline style. */
function typeOverSelection({ inputType, data }, view) {
  if (inputType !== "insertText" || view.state.selection.main.empty || !data) return false;
  view.dispatch(view.state.replaceSelection(data), {
    userEvent: "input.type",
    scrollIntoView: true,
  });
  return true;
}

export function createEditor(host, text, { onType, onRun }) {
  const root = host.attachShadow({ mode: "open" });
  const typed = ({ docChanged, transactions, state }) =>
    docChanged && !transactions[0].isUserEvent("elsewhere") && onType(state.doc.toString());
  const view = new cm.EditorView({
    root,
    parent: root,
    doc: text,
    extensions: [
      cm.keymap.of([{ key: "Mod-Enter", run: () => (onRun(), true) }]),
      cm.keymap.of([...cm.defaultKeymap, ...cm.historyKeymap]),
      [cm.history(), cm.lineNumbers(), cm.bracketMatching(), cm.yaml(), marks],
      cm.syntaxHighlighting(cm.HighlightStyle.define(COLOURS)),
      cm.EditorView.theme(LOOK),
      cm.EditorView.lineWrapping,
      cm.EditorView.domEventHandlers({ beforeinput: typeOverSelection }),
      cm.EditorView.contentAttributes.of({ "aria-label": "Spec" }),
      cm.EditorView.updateListener.of(typed),
    ],
  });
  return {
    destroy: () => view.destroy(),
    /** Take the text that another tab has typed. */
    follow(insert) {
      if (view.state.doc.eq(view.state.toText(insert))) return;
      view.dispatch({
        changes: { from: 0, to: view.state.doc.length, insert },
        userEvent: "elsewhere",
      });
    },
    /** Show each `{line, text}` below its line, and bring the first into view. */
    mark(faults) {
      const { doc } = view.state;
      const lines = faults.map(({ line }) => doc.line(Math.min(line, doc.lines)));
      const ranges = lines.flatMap(({ from, to }, index) => [
        cm.Decoration.line({ class: "faulty" }).range(from),
        cm.Decoration.widget({ widget: new Cause(faults[index].text), block: true, side: 1 }).range(
          to,
        ),
      ]);
      view.dispatch({ effects: setMarks.of(cm.Decoration.set(ranges, true)) });
      if (!lines.length) return;
      const anchor = lines[0].to;
      view.focus();
      view.dispatch({
        selection: { anchor },
        effects: cm.EditorView.scrollIntoView(anchor, { y: "center" }),
      });
    },
  };
}
