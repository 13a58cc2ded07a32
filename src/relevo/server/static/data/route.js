// Addresses: #/VIEW/ID?task=NAME&tab=TAB. All of it is in the fragment, so a reload needs nothing from the server.
import { useLayoutEffect, useState } from "../vendor/htm-preact.js";
import { withQuery } from "./api.js";

export const runLink = (run, query = {}) => withQuery(`#/runs/${run}`, query);

export function useRoute() {
  const [hash, setHash] = useState(location.hash);
  useLayoutEffect(() => addEventListener("hashchange", () => setHash(location.hash)), []);
  const [, view = "", id, search] = hash.match(/^#\/([^/?]*)(?:\/([0-9a-f]+)(?=\?|$))?[^?]*(\?.*)?$/) ?? [];
  const query = new URLSearchParams(search);
  return { view, id, query, task: query.get("task") };
}
