// Finding the line of a spec, in YAML or JSON, that a refusal is about.

/** From 0, or -1. A field that is not written gives the line of the nearest one around it. */
export function lineOf({ field, cause }, text) {
  if (!field) return Number(cause.match(/\bline (\d+)/)?.[1] ?? 0) - 1;
  let [position, steps] = [-1, field.split(".")];
  while (steps.length) {
    const [found, used] = /^\d+$/.test(steps[0])
      ? [item(text, position, Number(steps[0])), 1]
      : key(text, position, steps);
    if (found < 0) break;
    [position, steps] = [found, steps.slice(used)];
  }
  return position < 0 ? -1 : text.slice(0, position).split("\n").length - 1;
}

/** Where the next key's value starts, and the steps it took: a sweep's keys hold dots. */
function key(text, from, steps) {
  for (let used = steps.length; used > 0; used--) {
    const name = steps
      .slice(0, used)
      .join(".")
      .replace(/[^\w\s]/g, "\\$&");
    const pattern = new RegExp(`(?<=^|[\\s{,])["']?${name}["']?\\s*:`, "g");
    const matches = [...text.matchAll(pattern)].filter((match) => match.index >= from);
    const column = (match) => match.index - text.lastIndexOf("\n", match.index);
    if (from < 0) matches.sort((first, second) => column(first) - column(second));
    if (matches.length) return [matches[0].index + matches[0][0].length, used];
  }
  return [-1, 0];
}

/** Where an item of the list at `from` starts. */
function item(text, from, index) {
  const rest = text.slice(from);
  if (!/^\s*\[/.test(rest)) {
    const dashes = [...rest.matchAll(/\n *- /g)];
    const dash = dashes.filter((match) => match[0] === dashes[0][0])[index];
    return dash ? from + dash.index + dash[0].length : -1;
  }
  let [depth, count] = [0, 0];
  for (const token of rest.matchAll(/"(?:\\.|[^"\\])*"|[[{,]\s*|[\]}]/g)) {
    const mark = token[0][0];
    depth += "[{".includes(mark) - "]}".includes(mark);
    if (depth === 0) break;
    if (depth === 1 && "[,".includes(mark) && count++ === index)
      return from + token.index + token[0].length;
  }
  return -1;
}
