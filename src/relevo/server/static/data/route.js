// Addresses: #/VIEW/ID?task=NAME&tab=TAB. All of it is in the fragment, so a reload needs nothing from the server.
import { useLayoutEffect, useState } from "../vendor/htm-preact.js";
import { withQuery } from "./api.js";

export const runLink = (run, query = {}) => withQuery(`#/runs/${run}`, query);

/** Changes this page's query, with no new entry in the history. */
export function setQuery(changes) {
  const [path, search] = (location.hash || "#/").split("?");
  location.replace(withQuery(path, { ...Object.fromEntries(new URLSearchParams(search)), ...changes }));
}

export function useRoute() {
  const [hash, setHash] = useState(location.hash);
  useLayoutEffect(() => addEventListener("hashchange", () => setHash(location.hash)), []);
  const [, view = "", id, search] = hash.match(/^#\/([^/?]*)(?:\/([0-9a-f]+)(?=\?|$))?[^?]*(\?.*)?$/) ?? [];
  const query = new URLSearchParams(search);
  return { hash, view, id, query, task: query.get("task") };
}
