// What follows from a run's list of tasks.
import { sum } from "./format.js";
import { ROOT } from "./status.js";

/** The root in the shape of a task. A result leaves it out, so it is what remains once the others are taken away. */
export function rootTask(run, history) {
  const rest = (field) => Math.max(0, run.usage[field] - sum(run.tasks.map((task) => task.usage[field] ?? 0)));
  const track = history.track(ROOT);
  return {
    name: ROOT,
    role: run.model ? "root agent" : "final checks",
    objective: run.request,
    depends_on: [],
    status: track.status,
    attempts: track.spans.findLast((span) => span.attempt)?.attempt ?? 0,
    model: run.model,
    summary: run.answer,
    evidence: [],
    tools_used: [],
    error: run.gaps.find((gap) => gap.task === ROOT)?.reason,
    usage: {
      ...Object.fromEntries(["input_tokens", "output_tokens", "total_tokens", "model_calls"].map((f) => [f, rest(f)])),
      cost_usd: run.usage.cost_usd === null ? null : Number(rest("cost_usd").toFixed(9)),
    },
  };
}

/** The tasks in stages: each is one stage after the last of its dependencies. */
export function stages(tasks) {
  const unmet = new Map(tasks.map((task) => [task.name, new Set(task.depends_on)]));
  const dependents = new Map(tasks.map((task) => [task.name, []]));
  for (const task of tasks) for (const need of unmet.get(task.name)) dependents.get(need).push(task);
  const found = [];
  let stage = tasks.filter((task) => !task.depends_on.length);
  while (stage.length) {
    found.push(stage);
    stage = stage.flatMap(({ name }) =>
      dependents.get(name).filter((next) => unmet.get(next.name).delete(name) && !unmet.get(next.name).size),
    );
  }
  return found;
}

export const kindOf = (task) => (task.agent && task.agent !== "relevo" ? task.agent : (task.role ?? "command"));
