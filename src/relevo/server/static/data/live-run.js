// One run, followed live: its result, and its history with no hole across reconnections.
import { useLayoutEffect, useMemo, useState } from "../vendor/htm-preact.js";
import { get, socketTo } from "./api.js";
import { History } from "./history.js";
import { POLL_MS, repeat, useResource } from "./resource.js";
import { hasEnded } from "./status.js";

const PAGE = 10_000;
const REDRAW_MS = 120;
const ENDED_POLL_MS = 6000; // an undo from elsewhere makes no event

export function useLiveRun(id) {
  const rest = (run) => (hasEnded(run.status) ? ENDED_POLL_MS : POLL_MS);
  const result = useResource(`/runs/${id}?detail=true`, { rest });
  const history = useMemo(() => new History(), []);
  const [, setDrawn] = useState(0);
  const run = result.value;

  useLayoutEffect(() => {
    let timer = null;
    const redraw = () => {
      timer = null;
      setDrawn((count) => count + 1);
    };
    return follow(id, history, () => (timer ??= setTimeout(redraw, history.events.length && REDRAW_MS)));
  }, []);

  useLayoutEffect(() => {
    if (run && history.seq > run.last_event) result.refresh();
  }, [history.seq, run]);

  return { ...result, history };
}

/** Catches up over HTTP, then listens on a WebSocket while the run is going. Returns the function that stops it. */
function follow(id, history, changed) {
  let socket = null;
  let stopped = false;
  const add = (event) => {
    changed();
    history.add(event);
  };
  const loop = repeat(async () => {
    if (socket && socket.readyState !== WebSocket.CLOSED) return POLL_MS;
    let page;
    do {
      page = await get(`/runs/${id}/events?after=${history.seq}&limit=${PAGE}`).catch(() => null);
      if (stopped || !page) return POLL_MS; // the request for the result fails too, and says why
      page.forEach(add);
    } while (page.length === PAGE);
    if (!hasEnded(history.runStatus)) {
      socket = socketTo(`/runs/${id}/stream`, { after: history.seq, text: true });
      socket.onmessage = (message) => add(JSON.parse(message.data));
    }
    return POLL_MS;
  });
  return () => {
    stopped = true;
    loop.stop();
    if (socket?.readyState === WebSocket.CONNECTING) socket.onopen = () => socket.close();
    else socket?.close();
  };
}
