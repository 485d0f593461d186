// Who is signed in, and what they may do. The server decides; this only spares them a refusal.

import { shared } from "./shared.js";

export const me = shared(null);

/** Whether this person may change something of `owner`'s or, with none given, add something. */
export function useAllowed(owner) {
  const { name, role } = me.use() ?? { role: "admin" };
  return role === "admin" || (role === "write" && [name, undefined].includes(owner));
}
