// Keeping what a view shows up to date.
import { useLayoutEffect, useRef, useState } from "../vendor/htm-preact.js";
import { get, news, withQuery } from "./api.js";

export const POLL_MS = 2000;
const SEARCH_POLL_MS = 20_000; // a search for a rare word reads every run's words
const LEAST_REST_MS = 200;
const PAGE = 50;
const opened = new Map(); // how many pages each list was opened to, so that Back finds them again

/**
 * Calls `step` now, then whenever the delay that it returns is over, the page has written something, or `wake` is
 * called. A slow step earns a longer rest, so that a huge run cannot swamp the server or the page.
 */
export function repeat(step) {
  let stopped = false;
  let wake = () => {};
  const onNews = () => wake();
  news.addEventListener("wrote", onNews);
  document.addEventListener("visibilitychange", onNews);
  (async () => {
    while (!stopped) {
      const woken = new Promise((resolve) => (wake = resolve));
      const started = performance.now();
      const delay = await step();
      await sleep(Math.min(Math.max(LEAST_REST_MS, 3 * (performance.now() - started)), 2 * POLL_MS));
      await Promise.race(delay === Infinity ? [woken] : [woken, sleep(document.hidden ? 5 * delay : delay)]);
    }
  })();
  const stop = () => {
    stopped = true;
    news.removeEventListener("wrote", onNews);
    document.removeEventListener("visibilitychange", onNews);
  };
  return { wake: onNews, stop };
}

/** `{value, error, refresh}` for `path`. The last value stays through errors. `rest(value)` is the time until the next look. */
export function useResource(path, { rest = () => POLL_MS, load = get } = {}) {
  const [state, setState] = useState({});
  const loop = useRef();
  const latest = useRef();
  latest.current = { rest, load };
  useLayoutEffect(() => {
    loop.current = repeat(async () => {
      try {
        const value = await latest.current.load(path);
        if (loop.current === own) setState({ path, value });
        return latest.current.rest(value);
      } catch (error) {
        if (loop.current === own)
          setState((old) => ({ path, value: old.path === path ? old.value : undefined, error }));
        return POLL_MS;
      }
    });
    const own = loop.current;
    return own.stop;
  }, [path]);
  return { ...(state.path === path && state), refresh: () => loop.current.wake() };
}

/** The server's workspaces, model and limits, once they have loaded. */
export const useServer = () => useResource("/overview", { rest: () => Infinity }).value;

/** The newest runs that match `query`, as `{runs, hasOlder}`. `showOlder` adds a page. */
export function useRuns(query = {}) {
  const path = withQuery("/runs", query);
  const pages = () => opened.get(path) ?? 1;
  const load = async () => {
    const runs = [];
    for (let page = 0; page < pages() && runs.length === page * PAGE; page++) {
      runs.push(
        ...(await get(withQuery("/runs", { ...query, brief: true, limit: PAGE, before: runs.at(-1)?.run_id }))),
      );
    }
    return { runs, hasOlder: runs.length === pages() * PAGE };
  };
  const resource = useResource(path, { load, rest: () => (query.search ? SEARCH_POLL_MS : POLL_MS) });
  const showOlder = () => {
    opened.set(path, pages() + 1);
    resource.refresh();
  };
  return { ...resource, showOlder };
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
