// A run's events, folded into what the timeline draws.
import { TONES } from "./status.js";

const MOST_LIVE_TEXT = 4000;
const STATUS_AFTER = {
  claimed: "running",
  retry: "waiting",
  reopened: "pending",
  "lease-expired": "ready",
  "handed-back": "ready",
};

/** One task's past. A span is a stretch of `work`, or of waiting for a `person`; `outcome` is the event that ended it. */
class Track {
  status = "pending";
  spans = [];
  events = [];
  retries = 0;
  takeovers = 0;
  text = "";

  /** Text from another process can arrive after the event that ended its stretch of work. */
  get liveText() {
    return this.status === "running" ? this.text : "";
  }

  get open() {
    const span = this.spans.at(-1);
    return span?.end === undefined ? span : undefined;
  }
}

export class History {
  events = [];
  tracks = new Map();
  idle = []; // stretches with no task at work
  runStatus = "queued";
  #working = 0;

  get seq() {
    return this.events.at(-1)?.seq ?? 0;
  }

  track(name) {
    if (!this.tracks.has(name)) this.tracks.set(name, new Track());
    return this.tracks.get(name);
  }

  add(event) {
    if (event.type === "text") {
      const track = this.track(event.task);
      track.text = event.text && (track.text + event.text).slice(-MOST_LIVE_TEXT);
    } else if (event.seq > this.seq) {
      if (!this.events.length) this.idle.push({ start: event.time });
      this.events.push(event);
      if (event.task !== null) this.#addToTrack(this.track(event.task), event);
      else if (event.type.startsWith("run-")) this.runStatus = event.type.slice("run-".length);
    }
  }

  #addToTrack(track, event) {
    const { type, time, worker, detail } = event;
    track.events.push(event);
    const status = STATUS_AFTER[type] ?? (type in TONES && type);
    if (!status) return;
    if (track.open) {
      if (track.open.kind === "work" && --this.#working === 0) this.idle.push({ start: time });
      Object.assign(track.open, { end: time, outcome: type });
    }
    if (type === "claimed") {
      if (this.#working++ === 0) this.idle.at(-1).end = time;
      track.spans.push({ kind: "work", start: time, worker, attempt: detail.attempt });
    }
    if (type === "waiting" && detail.on === "a person") track.spans.push({ kind: "person", start: time });
    if (type === "retry" || (type === "reopened" && track.status === "failed")) track.retries += 1;
    if (type === "lease-expired") track.takeovers += 1;
    track.status = status;
    track.text = "";
  }
}
