// Requests to the API. The token travels only in the Authorization header.

import { search } from "./address.js";
import { borrowSession, session, signIn } from "./session.js";
import { shared } from "./shared.js";

const BUSY_PAUSE = 5_000;
const BUSY_PATIENCE = 600_000;

/** Whether the last request got no answer. */
export const offline = shared(false);
/** Counts the changes made from this tab, so that what shows them reads again at once. */
export const changes = shared(0);
/** While the token is being asked for: `{wrong, answer}`. */
export const tokenWanted = shared(null);

export class Refusal extends Error {
  /** `status` is 0 where no answer came. */
  constructor(status, problem) {
    super(problem?.detail ?? (status ? `The server answered ${status}.` : "No answer came."));
    this.status = status;
    this.faults = problem?.errors?.length ? problem.errors : [{ field: "", cause: this.message }];
    this.passing = status === 0 || status > 500;
  }
}

function unreachable(error) {
  if (error.name === "AbortError") throw error;
  offline.set(true);
  throw new Refusal(0);
}

let known;

/** What the page knows before signing in. */
export async function setup() {
  known ??= fetch("static/setup.json").then((response) => response.json());
  return known.catch((error) => ((known = null), unreachable(error)));
}

addEventListener("key", () => tokenWanted.get()?.answer());

async function getSession() {
  if (await signIn().catch(unreachable)) return;
  const refused = session();
  await borrowSession();
  if (session() !== refused) return;
  for (let typed; !(await signIn(typed).catch(unreachable)); tokenWanted.set(null))
    typed = await new Promise((answer) => tokenWanted.set({ wrong: Boolean(typed), answer }));
}

let signingIn = null;

const renewSession = () => (signingIn ??= getSession().finally(() => (signingIn = null)));

/** Call `attempt(headers)` with the tab's session, until the server accepts it and has room. */
async function authorised(attempt) {
  if (!session() && (await setup()).needs_token && !session()) await renewSession();
  for (const deadline = Date.now() + BUSY_PATIENCE; ;) {
    const sent = session();
    const headers = sent ? { Authorization: `Bearer ${sent}` } : {};
    const response = await attempt(headers).catch(unreachable);
    offline.set(false);
    if (response.ok) return response;
    if (response.status === 429 && Date.now() < deadline)
      await new Promise((resolve) => setTimeout(resolve, BUSY_PAUSE));
    else if (response.status !== 401)
      throw new Refusal(response.status, await response.json().catch(() => null));
    else if (sent === session()) await renewSession();
  }
}

/** A browser will not send a file that changed after it was picked, and blames the network. */
async function checkFiles(form) {
  for (const [field, file] of form instanceof FormData ? form : []) {
    if (!(file instanceof File)) continue;
    await file.slice(0, 1).text().catch(() => {
      const cause = `${file.name} has changed or moved since it was chosen; choose it again`;
      throw new Refusal(400, { detail: cause, errors: [{ field, cause }] });
    });
  }
}

export async function request(path, { query = {}, json, headers = {}, ...options } = {}) {
  await checkFiles(options.body);
  if (json) [options.body, headers["Content-Type"]] = [JSON.stringify(json), "application/json"];
  return authorised((token) =>
    fetch(`v1/${path}${search(query)}`, { ...options, headers: { ...headers, ...token } }),
  );
}

export const datasetPath = (name) => `datasets/${encodeURIComponent(name)}`;

/** The answer's JSON, or null where it has none. */
export async function read(path, options) {
  const response = await request(path, options);
  return response.status === 204 ? null : response.json().catch(unreachable);
}

/** A request that changes something. */
export const send = (method, path, options) =>
  read(path, { method, ...options }).finally(() => changes.set(changes.get() + 1));

/** The first `most` items of a list, and whether more follow. */
export async function list(path, query, signal, most = Infinity) {
  const items = [];
  let cursor;
  do {
    const limit = Math.min(most - items.length, 1000);
    const page = await read(path, { query: { ...query, cursor, limit }, signal });
    items.push(...page.items);
    cursor = page.next_cursor;
  } while (cursor && items.length < most);
  return { items, more: Boolean(cursor) };
}

/** Save the answer under the name that the server gives it, and return that name. */
export async function download(path, query, options) {
  const response = await request(path, { query, ...options });
  const link = document.createElement("a");
  link.download = response.headers.get("Content-Disposition").match(/filename="(.+?)"/)[1];
  link.href = URL.createObjectURL(new Blob([await response.blob().catch(unreachable)]));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  return link.download;
}

/** Post a form and report the share sent, which `fetch` cannot do. */
export async function upload(path, form, onProgress) {
  const attempt = (headers) =>
    new Promise((resolve, reject) => {
      const transfer = new XMLHttpRequest();
      transfer.open("POST", `v1/${path}`);
      for (const header of Object.entries(headers)) transfer.setRequestHeader(...header);
      transfer.upload.onprogress = (event) => onProgress(event.loaded / event.total);
      transfer.onload = () => resolve(new Response(transfer.response, { status: transfer.status }));
      transfer.onerror = () => reject(new Error());
      transfer.send(form);
    });
  await checkFiles(form);
  const response = await authorised(attempt);
  changes.set(changes.get() + 1);
  return response.json();
}
