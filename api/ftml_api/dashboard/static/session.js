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
