// Calls to the server, and what they tell about the connection.
import { useLayoutEffect, useState } from "../vendor/htm-preact.js";

const READ_TIMEOUT_MS = 30_000;
const PROOF = "proof"; // of signing in. Other ports' pages get the cookie, but cannot read this

/** Announces `connection` when its state changes, and `wrote` after each change that this page makes. */
export const news = new EventTarget();
let connection = "online";
let writes = 0;

export function useConnection() {
  const [state, setState] = useState(connection);
  useLayoutEffect(() => {
    const update = () => setState(connection);
    news.addEventListener("connection", update);
    return () => news.removeEventListener("connection", update);
  }, []);
  return state;
}

export const get = (path) => request(path, { signal: AbortSignal.timeout(READ_TIMEOUT_MS) });

export async function post(path, body = {}, headers = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json", ...headers } };
  const answer = await request(path, { ...options, body: JSON.stringify(body) });
  wrote();
  return answer;
}

function wrote() {
  writes += 1;
  news.dispatchEvent(new Event("wrote"));
}

export async function signIn(token) {
  localStorage.setItem(PROOF, (await request("/login", { method: "POST", body: JSON.stringify({ token }) })).proof);
  wrote();
}

export const socketTo = (path, query) =>
  new WebSocket(location.origin.replace("http", "ws") + withQuery(path, { ...query, proof: localStorage.getItem(PROOF) }));

/** `path` with those of `values` that are set as its query. An array repeats its name. */
export function withQuery(path, values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value ?? []].flat().map((each) => [name, each]));
  return pairs.length ? `${path}?${new URLSearchParams(pairs)}` : path;
}

async function request(path, options) {
  const writesBefore = writes;
  const response = await fetch(path, { ...options, headers: { ...options.headers, "Relevo-Proof": localStorage.getItem(PROOF) ?? "" } }).catch(() => null);
  if (!response || response.status === 502 || response.status === 504) {
    if (connection !== "signed-out") setConnection("offline");
    throw new Error("The server is not answering. Check that relevo serve is running, then try again.");
  }
  // A refusal that was on its way while the person signed in must not bring the form back.
  if (response.status === 401 && writes === writesBefore) setConnection("signed-out");
  else if (response.ok || connection === "offline") setConnection("online");
  const isJson = response.status !== 204 && response.headers.get("Content-Type")?.includes("json");
  const body = isJson ? await response.json() : null;
  if (!response.ok) throw new Error(body?.detail ?? `The server answered ${response.status}. See its log.`);
  return body;
}

function setConnection(state) {
  if (state === connection) return;
  connection = state;
  news.dispatchEvent(new Event("connection"));
}
