// Values that outlive a page. A component that calls `use` is drawn again when the value changes.

import { useLayoutEffect, useState } from "../vendor/preact.js";

export function shared(value) {
  const listeners = new Set();
  return {
    get: () => value,
    set(next) {
      value = next;
      for (const listener of listeners) listener(next);
    },
    use() {
      const [, draw] = useState(value);
      useLayoutEffect(() => {
        listeners.add(draw);
        draw(value);
        return () => listeners.delete(draw);
      }, []);
      return value;
    },
  };
}

/** Like `useState`, but what was typed is still there after leaving the page or reloading it. */
export function useKept(key) {
  const [, draw] = useState();
  function keep(value) {
    if (value === null) sessionStorage.removeItem(key);
    else sessionStorage.setItem(key, JSON.stringify(value));
    draw(value);
  }
  return [JSON.parse(sessionStorage.getItem(key)), keep];
}
