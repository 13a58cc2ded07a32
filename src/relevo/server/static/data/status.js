// What the statuses of runs and tasks mean to someone who looks at them.
export const ROOT = "root";

/** Each status with its colour, those that most need a look first. */
export const TONES = {
  failed: "bad",
  aborted: "bad",
  waiting: "ask",
  partial: "warn",
  running: "busy",
  blocked: "warn",
  paused: "idle",
  cancelled: "idle",
  queued: "idle",
  ready: "idle",
  pending: "idle",
  complete: "good",
  succeeded: "good",
};
const ORDER = Object.keys(TONES);

export const byUrgency = (a, b) => ORDER.indexOf(a.status) - ORDER.indexOf(b.status);
export const hasEnded = (status) => !["queued", "pending", "ready", "running", "waiting", "paused"].includes(status);
export const stepOf = (run, kind) => run.steps.find((step) => step.kind === kind);

export function countStatuses(items) {
  const counts = {};
  for (const { status } of items) counts[status] = (counts[status] ?? 0) + 1;
  return counts;
}

/** The statuses that occur in `counts`, as `[status, count]`, the least urgent first. */
export const occurring = (counts) =>
  ORDER.filter((each) => counts[each])
    .map((each) => [each, counts[each]])
    .reverse();
