// Keeping what is shown true. A tab holds no connection open, since a browser has only six for a
// server. It asks again at intervals, and not at all while it is out of view.

import { useEffect, useLayoutEffect, useState } from "../vendor/preact.js";
import { Refusal, changes, list, read } from "./api.js";
import { shared } from "./shared.js";

const RETRY_MILLISECONDS = 2000;
const PACE_MILLISECONDS = 2000;

const visible = shared(!document.hidden);

document.addEventListener("visibilitychange", () => visible.set(!document.hidden));

/**
 * What `load(signal)` gives for `key`, as `{data, error, stale}`. A false key loads nothing.
 *
 * It is loaded again after a passing failure, when `version` changes, and `every` so many seconds,
 * which may be a function of the data. While `paced`, a new version waits for a pause that grows
 * with the cost of loading. `stale` data belongs to an earlier key, and goes if the new one fails.
 */
export function useLoaded(key, load, { every, version, paced } = {}) {
  const wanted = key && JSON.stringify(key);
  const [found, setFound] = useState({});
  const [round, setRound] = useState(0);
  const [inView, changed] = [visible.use(), changes.use()];

  useLayoutEffect(() => {
    if (!wanted) return;
    const [leaving, start] = [new AbortController(), Date.now()];
    const settle = (outcome) =>
      leaving.signal.aborted ||
      setFound((last) => ({
        data: last.wanted === wanted ? last.data : undefined,
        ...{ wanted, round, version, ended: Date.now(), took: Date.now() - start, ...outcome },
      }));
    load(leaving.signal).then(
      (data) => settle({ data }),
      (error) => {
        if (!(error instanceof Refusal || leaving.signal.aborted)) console.error(error);
        settle(error.passing ? { error } : { error, data: undefined });
      },
    );
    return () => leaving.abort();
  }, [wanted, round, every && changed]);

  const settled = found.wanted === wanted && found.round === round;
  const rest = settled && inView ? restAfter(found, { every, version, paced }) : Infinity;
  useEffect(() => {
    if (rest === Infinity) return;
    const timer = setTimeout(() => setRound(round + 1), found.ended + rest - Date.now());
    return () => clearTimeout(timer);
  }, [found, rest]);

  if (!wanted) return {};
  return found.wanted === wanted ? found : { data: found.data, stale: true };
}

function restAfter(found, { every, version, paced }) {
  if (found.error?.passing) return RETRY_MILLISECONDS;
  // What was loaded before any version was known is most likely current, so it waits too.
  const waits = paced || !found.version;
  if (found.version !== version) return waits ? Math.max(PACE_MILLISECONDS, 3 * found.took) : 0;
  const seconds = typeof every === "function" ? every(found.data) : every;
  return seconds ? Math.max(1000 * seconds, found.took) : Infinity;
}

export const useGet = (path, query = {}, options = {}) =>
  useLoaded(path && [path, query], (signal) => read(path, { query, signal }), options);

export const useList = (path, query, most, options) =>
  useLoaded(path && [path, query, most], (signal) => list(path, query, signal, most), options);
