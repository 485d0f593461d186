// Numbers, times and specs as text.

export const count = (number) => number.toLocaleString("en");

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function duration(seconds) {
  if (seconds < 59.5) return `${seconds.toFixed(seconds < 9.95 ? 1 : 0)} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export const moment = (text) =>
  new Date(text).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export const isActive = (experiment) => ["queued", "running"].includes(experiment.state);

export function runCounts({ total, succeeded, failed, cancelled }) {
  const done = succeeded === total ? count(total) : `${count(succeeded)} of ${count(total)}`;
  const parts = [
    `${done} done`,
    failed && `${count(failed)} failed`,
    cancelled && `${count(cancelled)} cancelled`,
  ];
  return parts.filter(Boolean).join(", ");
}

export const pluginText = ({ role, name, source, version, hash }) =>
  `${role} ${name} (${[source, version, hash.slice(0, 12)].filter(Boolean).join(", ")})`;

export function timeLeft({ fraction, seconds_left }) {
  return `${Math.floor(100 * fraction)}%${seconds_left ? `, ${duration(seconds_left)} left` : ""}`;
}

export function pointText(point) {
  const setting = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  return Object.entries(point)
    .map(([path, value]) => `${path} = ${setting(value)}`)
    .join(", ");
}

/** JSON with a line for each key, and each list of plain values on one line. */
export function specText(value, indent = "") {
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const isList = Array.isArray(value);
  if (isList && value.every((item) => item === null || typeof item !== "object")) {
    return `[${value.map((item) => JSON.stringify(item)).join(", ")}]`;
  }
  const inner = `${indent}  `;
  const lines = Object.entries(value).map(
    ([key, item]) => inner + (isList ? "" : `${JSON.stringify(key)}: `) + specText(item, inner),
  );
  const [open, close] = isList ? "[]" : "{}";
  return lines.length ? `${open}\n${lines.join(",\n")}\n${indent}${close}` : open + close;
}
