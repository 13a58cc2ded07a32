// What a run left undone, with the ways to go on: retry, or add budget.
import { html } from "../vendor/htm-preact.js";
import { useServer } from "../data/resource.js";
import { runLink } from "../data/route.js";
import { ROOT, byUrgency, canRetry, hasEnded } from "../data/status.js";
import { Card, Some, Status } from "./basics.js";
import { Action, Field, Form, postAndMoveOn } from "./forms.js";

const BUDGET = { max_cost: "New cost limit (USD)", max_tokens: "New token limit" };
const OTHER_LIMITS = { max_turns: "Turns for each agent", timeout: "Working time (seconds)" };

export function Gaps({ run, tasks }) {
  const missing = tasks.filter((task) => hasEnded(task.status) && task.status !== "succeeded").sort(byUrgency);
  if (!missing.length || run.status === "cancelled") return null;
  const row = ({ name, status, error }) => html`
    <li key=${name}>
      <${Status} status=${status} />
      <p><a href=${runLink(run.run_id, { task: name })}>${name}</a> <span class="muted">${error}</span></p>
      ${
        canRetry(status) &&
        name !== ROOT &&
        html`<${Action} path="/runs/${run.run_id}/retry" body=${{ task: name }} label="Retry ${name}">Retry<//>`
      }
    </li>
  `;
  return html`
    <${Card} title="Not done">
      <${Some} items=${missing} step=${5}>${(some) => html`<ul class="gaps">${some.map(row)}</ul>`}<//>
      ${run.status === "partial" && missing.some((task) => task.status === "partial") && html`<${AddBudget} run=${run} />`}
    <//>
  `;
}

/** The fields are the run's new totals. They suggest twice its budget, or as much as the server allows. */
function AddBudget({ run }) {
  const { limits } = run;
  const server = useServer();
  if (!server) return null;
  const ceiling = (name) => Math.max(limits[name], server.limits[name] ?? limits[name] + server.budget_step[name]);
  const suggested = (name) => Math.min(2 * limits[name] || Infinity, ceiling(name));
  const send = (values) => {
    const given = Object.entries(values).filter(([name, value]) => value !== "" && Number(value) !== limits[name]);
    return postAndMoveOn(
      `/runs/${run.run_id}/resume`,
      Object.fromEntries(given.map(([name, value]) => [name, Number(value)])),
    );
  };
  const field = (name, label, more) =>
    html`<${Field} key=${name} label=${label} name=${name} type="number" min="0" step="any" ...${more} />`;
  return html`
    <${Form} class="budget fields" label="Add budget" send=${send}>
      ${Object.entries(BUDGET).map(([name, label]) => limits[name] != null && field(name, label, { defaultValue: suggested(name) }))}
      ${Object.entries(OTHER_LIMITS).map(([name, label]) => field(name, label, { placeholder: "Unchanged" }))}
      <button class="primary">Add budget and continue</button>
    <//>
  `;
}
