// Specs being written. Each is kept in the browser under its own id, so a new one replaces nothing.

import { go } from "./address.js";
import { send } from "./api.js";
import { shared } from "./shared.js";

const PREFIX = "draft:";
const SPARE = 10;

const randomId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

const stored = () =>
  Object.keys(localStorage)
    .filter((name) => name.startsWith(PREFIX))
    .map((name) => JSON.parse(localStorage.getItem(name)))
    .sort((one, other) => other.at - one.at);

/** Newest first, as `{id, text, at, unsent}`. An `unsent` one holds typing that never ran. */
export const drafts = shared(stored());

addEventListener("storage", () => drafts.set(stored()));

export function saveDraft(draft) {
  const saved = { ...draft, at: Date.now() };
  drafts.set([saved, ...drafts.get().filter(({ id }) => id !== draft.id)]);
  localStorage.setItem(PREFIX + draft.id, JSON.stringify(saved));
}

export function discardDraft(id) {
  localStorage.removeItem(PREFIX + id);
  drafts.set(drafts.get().filter((draft) => draft.id !== id));
}

/** Keep a text as a new draft, and give its id. A few that hold no typing are kept for Back. */
export function startDraft(text) {
  const spare = drafts.get().filter((draft) => !draft.unsent);
  for (const { id } of spare.slice(SPARE)) discardDraft(id);
  const id = randomId();
  saveDraft({ id, text });
  return id;
}

/** Open the editor on this text, as a draft of its own. */
export const edit = (text) => go(["new"], { draft: startDraft(text) });

/** Submit a spec. Until an answer arrives, the same text has the same key, and so runs once. */
export async function submit(text) {
  const last = JSON.parse(localStorage.getItem("unanswered"));
  const key = last?.text === text ? last.key : randomId();
  localStorage.setItem("unanswered", JSON.stringify({ text, key }));
  const headers = { "Content-Type": "application/yaml", "Idempotency-Key": key };
  const experiment = await send("POST", "experiments", { body: text, headers });
  localStorage.removeItem("unanswered");
  return experiment;
}
