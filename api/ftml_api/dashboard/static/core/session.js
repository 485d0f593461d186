// The tab's session, which a link's key or the typed token earns.

/** Keep the key of a link that `ftml serve` printed, and take it out of the address. */
function takeKey() {
  const key = location.hash.match(/^#key=([\w.]+)$/)?.[1];
  if (!key) return;
  sessionStorage.setItem("key", key);
  sessionStorage.removeItem("session");
  history.replaceState(null, "", location.pathname);
  dispatchEvent(new Event("key"));
}

takeKey();
addEventListener("hashchange", takeKey);

export const session = () => sessionStorage.getItem("session");

/** Whether the server gave a session for `secret`. It rejects if the server did not answer. */
export async function signIn(secret = sessionStorage.getItem("key")) {
  if (!secret) return false;
  const headers = { Authorization: `Bearer ${secret}` };
  const response = await fetch("session", { method: "POST", headers });
  if (response.status === 401) return false;
  sessionStorage.setItem("session", (await response.json()).session);
  return true;
}

// A new tab borrows the session of an open one. The link's key, which lasts longer, is never lent.
const tabs = new BroadcastChannel("session");
let borrowed = () => {};

tabs.onmessage = ({ data }) => {
  if (data.wanted && session()) tabs.postMessage({ session: session() });
  if (data.session) borrowed(data.session);
  if (data.ended) forget();
};

export async function borrowSession() {
  tabs.postMessage({ wanted: true });
  const lent = await new Promise((resolve) => {
    borrowed = resolve;
    setTimeout(resolve, 400);
  });
  if (lent) sessionStorage.setItem("session", lent);
}

export function signOut() {
  tabs.postMessage({ ended: true });
  forget();
}

function forget() {
  sessionStorage.removeItem("session");
  sessionStorage.removeItem("key");
  location.reload();
}
