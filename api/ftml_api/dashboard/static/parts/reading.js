// The options that settle an ambiguous file, and refusals in the words of the form that has them.

import { html, useLayoutEffect, useRef } from "../vendor/preact.js";
import { Field } from "./controls.js";
import { Prose } from "./layout.js";

// For each field, its label and then its choices. With none, it is typed.
const OPTIONS = {
  format: ["Format", "table", "miniwiki", "images", "omniglot", "mini-imagenet"],
  separator: ["Separator", ",", ";", "|", "tab", "space"],
  decimal: ["Decimal mark", "point", "comma"],
  date_order: ["Date order", "day-first", "month-first"],
  header_row: ["Header row"],
  missing: ["Missing cells"],
  sheet: ["Sheet"],
  encoding: ["Encoding"],
  image_size: ["Picture size"],
};
const CHOICES = Object.values(OPTIONS).flatMap(([, ...choices]) => choices);
const VALUES = ["\\d+", ",(?=`)", "cp1252", "utf-16", ...CHOICES.filter((one) => /\w/.test(one))];
const FLAGS = Object.keys(OPTIONS).map((name) => name.replace("_", "-"));
const FLAG = new RegExp(`(give )?\`?--(${FLAGS.join("|")})(?: (${VALUES.join("|")}))?\`?`, "g");

/** "give --header-row 0" becomes "set “Header row” to 0". */
export const inFormWords = (text) =>
  text.replace(FLAG, (_, verb, flag, value) => {
    const [label] = OPTIONS[flag.replace("-", "_")];
    return `${verb ? "set " : ""}“${label}”${value ? ` ${verb ? "to" : "as"} ${value}` : ""}`;
  });

/** The causes that belong to one of the form's `own` fields. The first of those takes the rest. */
export function causesFor(name, faults, own) {
  const known = (field) => own.includes(field) || Object.hasOwn(OPTIONS, field);
  const causes = faults
    .filter(({ field }) => (known(field) ? field : own[0]) === name)
    .map(({ field, cause }) => inFormWords(field && !known(field) ? `${field}: ${cause}` : cause));
  return causes.length > 0 && html`<${Prose} text=${causes.join("; ")} />`;
}

const needsAnOption = ({ field, cause }) => Object.hasOwn(OPTIONS, field) || cause.match(FLAG);

export function ReadingOptions({ values, onChange, faults, without = [] }) {
  const node = useRef();
  const needed = faults.some(needsAnOption) || Object.values(values).some(Boolean);
  useLayoutEffect(() => void (node.current.open ||= needed), [needed]);
  const option = (value) => html`<option value=${value}>${value || "as found"}</option>`;
  const field = ([name, [label, ...choices]]) => html`<${Field} label=${label}
    as=${choices.length ? "select" : "input"} placeholder="as found" value=${values[name] ?? ""}
    onInput=${(event) => onChange({ ...values, [name]: event.target.value })}
    error=${causesFor(name, faults, [])}>${choices.length > 0 && ["", ...choices].map(option)}<//>`;
  const offered = Object.entries(OPTIONS).filter(([name]) => !without.includes(name));
  return html`<details ref=${node}>
    <summary>Reading options</summary>
    <div class="fields">${offered.map(field)}</div>
  </details>`;
}

/** A form's body. An array repeats its name, and what is empty is left out. */
export function formData(values) {
  const body = new FormData();
  for (const [name, value] of Object.entries(values))
    for (const one of [value].flat()) if (one) body.append(name, one);
  return body;
}
