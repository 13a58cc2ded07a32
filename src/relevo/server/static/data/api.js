// Calls to the server, and what they tell about the connection.
import { useLayoutEffect, useRef, useState } from "../vendor/htm-preact.js";

const TIMEOUT_MS = 30_000;
const SLOW_MS = 4000;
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

export const get = (path) => request(path);

export async function post(path, body = {}, headers = {}) {
  const answer = await request(path, { method: "POST", headers, body: JSON.stringify(body) });
  wrote();
  return answer;
}

/** A `post` whose request, sent again after a lost answer, has its effect once. */
export function usePostOnce() {
  const last = useRef({});
  return async (path, body) => {
    const sent = JSON.stringify([path, body]);
    if (last.current.sent !== sent) last.current = { sent, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    const answer = await post(path, body, { "Idempotency-Key": last.current.key });
    last.current = {};
    return answer;
  };
}

export async function signIn(token) {
  const { proof } = await request("/login", { method: "POST", body: JSON.stringify({ token }) });
  localStorage.setItem(PROOF, proof);
  wrote();
}

/** The cookie is of no use without the proof, so this holds even if the server does not answer. */
export function signOut() {
  localStorage.removeItem(PROOF);
  sessionStorage.clear();
  request("/logout", { method: "POST" }).catch(() => {});
  setConnection("signed-out");
}

export function socketTo(path, query) {
  const signed = withQuery(path, { ...query, proof: localStorage.getItem(PROOF) });
  return new WebSocket(location.origin.replace("http", "ws") + signed);
}

/** `path` with those of `values` that are set as its query. An array repeats its name. */
export function withQuery(path, values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value ?? []].flat().map((each) => [name, each]));
  return pairs.length ? `${path}?${new URLSearchParams(pairs)}` : path;
}

async function request(path, options = {}) {
  const writesBefore = writes;
  const headers = { ...options.headers, "Relevo-Proof": localStorage.getItem(PROOF) ?? "" };
  const slow = setTimeout(() => connection === "online" && setConnection("slow"), SLOW_MS);
  const response = await fetch(path, { ...options, headers, signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => null);
  clearTimeout(slow);
  if (!response || response.status === 502 || response.status === 504) {
    if (connection !== "signed-out") setConnection("offline");
    throw new Error("The server is not answering. Check that relevo serve is running, then try again.");
  }
  // A refusal that was on its way while the person signed in must not bring the form back.
  if (response.status === 401 && writes === writesBefore) setConnection("signed-out");
  else if (connection !== "signed-out") setConnection("online");
  const isJson = response.status !== 204 && response.headers.get("Content-Type")?.includes("json");
  const body = isJson ? await response.json() : null;
  if (response.ok) return body;
  const message = body?.detail ?? `The server answered ${response.status}. See its log.`;
  throw Object.assign(new Error(message), { status: response.status });
}

function wrote() {
  writes += 1;
  setConnection("online");
  news.dispatchEvent(new Event("wrote"));
}

function setConnection(state) {
  if (state === connection) return;
  connection = state;
  news.dispatchEvent(new Event("connection"));
}
