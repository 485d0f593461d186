// Requests to the API. The token travels only in the Authorization header.

import { session, signIn } from "./session.js";

const BUSY_PAUSE = 5_000;
const BUSY_PATIENCE = 600_000;

export class Refusal extends Error {
  /** `status` is 0 where no answer came. */
  constructor(status, problem) {
    super(
      problem?.detail ??
        (status ? `The server answered ${status}.` : "The server cannot be reached."),
    );
    this.status = status;
    this.faults = problem?.errors?.length ? problem.errors : [{ field: "", cause: this.message }];
  }
}

const unreachable = (error) => Promise.reject(error.name === "AbortError" ? error : new Refusal(0));

export const setup = fetch("static/setup.json").then((response) => response.json(), unreachable);

/** The token as typed, or nothing if a link's key has come meanwhile. */
function askForToken(message) {
  const dialog = document.getElementById("token");
  const input = dialog.querySelector("input");
  dialog.querySelector(".error").textContent = message;
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      const linked = dialog.returnValue === "linked";
      if (!linked && !(input.value && input.validity.valid)) return dialog.showModal();
      resolve(linked ? undefined : input.value.trim());
      input.value = dialog.returnValue = "";
    };
  });
}

addEventListener("key", () => document.getElementById("token").close("linked"));

async function getSession() {
  let typed;
  while (!(await signIn(typed).catch(unreachable)))
    typed = await askForToken(typed ? "That is not the token." : "");
}

let signingIn = null;

const renewSession = () => (signingIn ??= getSession().finally(() => (signingIn = null)));

/** Call `send(headers)` with the tab's session, until the server accepts it and has room. */
async function authorised(send) {
  if ((await setup).needs_token && !session()) await renewSession();
  for (const deadline = Date.now() + BUSY_PATIENCE; ; ) {
    const sent = session();
    const response = await send(sent ? { Authorization: `Bearer ${sent}` } : {}).catch(unreachable);
    if (response.ok) return response;
    if (response.status === 429 && Date.now() < deadline)
      await new Promise((resolve) => setTimeout(resolve, BUSY_PAUSE));
    else if (response.status !== 401)
      throw new Refusal(response.status, await response.json().catch(() => null));
    else if (sent === session()) await renewSession();
  }
}

export function request(path, { query = {}, headers, ...options } = {}) {
  const search = new URLSearchParams(
    Object.entries(query).filter(([, value]) => value != null && value !== ""),
  );
  return authorised((token) =>
    fetch(`v1/${path}?${search}`, { ...options, headers: { ...headers, ...token } }),
  );
}

/** The answer's JSON, or null where it has none. */
export async function get(path, query, signal) {
  const response = await request(path, { query, signal });
  return response.status === 204 ? null : response.json().catch(unreachable);
}

/** The first `most` items of a list, and whether more follow. */
export async function list(path, query, signal, most = Infinity) {
  const items = [];
  let cursor;
  do {
    const page = await get(
      path,
      { ...query, cursor, limit: Math.min(most - items.length, 1000) },
      signal,
    );
    items.push(...page.items);
    cursor = page.next_cursor;
  } while (cursor && items.length < most);
  return { items, more: Boolean(cursor) };
}

/** The data of each server-sent event. EventSource is of no use, as it cannot send a header. */
export async function* events(path, signal) {
  const response = await request(path, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const { value, done } = await reader.read().catch(unreachable);
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
  }
}

export async function download(path, query) {
  const response = await request(path, { query });
  const link = document.createElement("a");
  link.download = response.headers.get("Content-Disposition").match(/filename="(.+)"/)[1];
  link.href = URL.createObjectURL(new Blob([await response.blob().catch(unreachable)]));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** Post a form and report the share sent, which `fetch` cannot do. */
export async function upload(path, form, onProgress) {
  const send = (headers) =>
    new Promise((resolve, reject) => {
      const transfer = new XMLHttpRequest();
      transfer.open("POST", `v1/${path}`);
      for (const header of Object.entries(headers)) transfer.setRequestHeader(...header);
      transfer.upload.onprogress = (event) => onProgress(event.loaded / event.total);
      transfer.onload = () => resolve(new Response(transfer.response, { status: transfer.status }));
      transfer.onerror = () => reject(new Error());
      transfer.send(form);
    });
  return (await authorised(send)).json();
}
