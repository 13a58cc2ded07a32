// What follows from a run's list of tasks.
import { moment } from "./format.js";

const WAITS = { tasks: "its tasks", "a person": "you", "a merge": "its turn in the merge queue", "a time": "its next attempt" };

/** The root and then the other tasks, each with its details. */
export function tasksOf(run) {
  const root = { ...run.root, role: run.model ? "root agent" : "final checks", objective: run.request };
  const done = new Set(run.tasks.filter((task) => task.status === "succeeded").map((task) => task.name));
  const unmet = (task) => task.depends_on.filter((name) => !done.has(name));
  return [root, ...run.tasks].map((task) => ({ ...task, ...run.task_details[task.name], unmet: unmet(task) }));
}

export function waitInWords({ status, waits_for, wait, until, unmet }) {
  if (status === "ready") return "Waiting for a free slot or worker.";
  if (status === "pending" && unmet.length)
    return `Waiting for ${unmet.slice(0, 3).join(", ")}${unmet.length > 3 ? ` and ${unmet.length - 3} more` : ""}.`;
  if (status !== "waiting") return "";
  if (wait) return `Waiting until ${moment(until)}: ${wait.reason}`;
  return `Waiting for ${WAITS[waits_for] ?? "its turn"}${until ? `, at ${moment(until)}` : ""}.`;
}

export const mayRetry = (run, task) => !run.locked && ["failed", "cancelled"].includes(task.status);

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
