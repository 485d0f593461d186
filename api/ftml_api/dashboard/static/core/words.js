// Numbers, times and states as text.

export const count = (number) => number.toLocaleString("en");

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const digits = (number, most = 4) =>
  number == null ? "–" : String(Number(number.toPrecision(most))).replace("-", "−");

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log10(size || 1) / 3));
  return `${Number((size / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  if (seconds < 59.5) return `${seconds.toFixed(seconds < 9.95 ? 1 : 0)} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

const MOMENT = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });

export const moment = (time) => MOMENT.format(new Date(time));

export const isActive = ({ state }) => state === "queued" || state === "running";

export const hasEnded = (experiment) => !isActive(experiment) && experiment.state !== "paused";

export const nameOf = ({ name }) => name?.trim() || "Unnamed";

export function sizeText({ format, rows, columns }) {
  if (format === "images") return counted(rows, "picture");
  return `${counted(rows, "row")}, ${counted(columns.length, "column")}`;
}

export const versionText = ({ created_at, hash }) => `${moment(created_at)} (${hash.slice(0, 8)})`;

export function runCounts({ total, succeeded, failed, cancelled, trials, trials_done }) {
  const done = succeeded === total ? count(total) : `${count(succeeded)} of ${count(total)}`;
  const parts = [
    `${done} done`,
    failed && `${count(failed)} failed`,
    cancelled && `${count(cancelled)} cancelled`,
    trials_done < trials && `tuning at ${count(trials_done)} of ${counted(trials, "trial")}`,
  ];
  return parts.filter(Boolean).join(", ");
}

export const pluginText = ({ role, name, source, version, hash }) =>
  `${role} ${name} (${[source, version, hash.slice(0, 12)].filter(Boolean).join(", ")})`;

export function timeLeft({ fraction, seconds_left }) {
  const left = seconds_left ? `, ${duration(seconds_left)} left` : "";
  return `${Math.floor(100 * fraction + 1e-6)}%${left}`;
}

export function settingsText(settings, number = String) {
  const text = (value) =>
    ({ string: String, number })[typeof value]?.(value) ?? JSON.stringify(value);
  return Object.entries(settings)
    .map(([path, value]) => `${path} = ${text(value)}`)
    .join(", ");
}
