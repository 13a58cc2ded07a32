// What a run left undone, with the ways to go on that the server chose.
import { html } from "../vendor/htm-preact.js";
import { LIMITS, amount, fieldError } from "../data/amounts.js";
import { capital, clip, plural } from "../data/format.js";
import { runLink } from "../data/route.js";
import { ROOT, byUrgency, hasEnded, stepOf } from "../data/status.js";
import { mayRetry } from "../data/tasks.js";
import { Card, Some, Status } from "./basics.js";
import { Deliberate } from "./deliberate.js";
import { Action, Field, Form, postAndMoveOn } from "./forms.js";

export function Gaps({ run, tasks }) {
  const missing = tasks.filter((task) => hasEnded(task.status) && task.status !== "succeeded").sort(byUrgency);
  if (!missing.length || run.status === "cancelled") return null;
  const path = `/runs/${run.run_id}`;
  const row = (task) => html`
    <li key=${task.name}>
      <${Status} status=${task.status} />
      <p><a href=${runLink(run.run_id, { task: task.name })}>${task.name}</a> <span class="muted">${task.error}</span></p>
      <div class="row">
        ${
          task.name !== ROOT &&
          mayRetry(run, task) &&
          html`<${Action} key="retry" path="${path}/retry" body=${{ task: task.name }} label="Retry ${task.name}">Retry<//>`
        }
        ${task.name !== ROOT && task.status === "failed" && html`<${Discard} key="discard" run=${run} task=${task.name} />`}
      </div>
    </li>
  `;
  const [raise, again] = ["raise-limits", "start-again"].map((kind) => stepOf(run, kind));
  const held = run.steps.filter((step) => step.kind === "judge-patch").length;
  return html`
    <${Card} title="Not done" aside=${held > 0 && html`<a href=${runLink(run.run_id, { tab: "changes" })}>Review ${plural(held, "held-back change")}</a>`}>
      <${Some} items=${missing} step=${5}>${(some) => html`<ul class="gaps">${some.map(row)}</ul>`}<//>
      ${raise && html`<${GoOn} key=${JSON.stringify(raise)} label="Add budget" button="Add budget and continue" path="${path}/resume" limits=${raise.limits} />`}
      ${again && html`<${StartAgain} key=${JSON.stringify(again)} path=${path} ...${again} />`}
      ${stepOf(run, "raise-budget") && html`<p class="muted">Raise the budget in config.toml, or wait for its next period. Then continue.</p>`}
      ${stepOf(run, "follow-up") && html`<p class="muted">Going on would stop at the same place. Follow up below instead.</p>`}
    <//>
  `;
}

export const Discard = ({ run, task }) => run.may_discard && html`
  <${Action} path="/runs/${run.run_id}/discard" body=${{ task }} label="Discard ${task}"
    warning="Discard ${task}? Work that it has not merged is dropped.">Discard<//>
`;

const StartAgain = ({ path, commands, limits = [] }) => html`
  <p class="muted">Before you start again from the beginning, check what was already done by ${clip(commands.join(", "), 200)}.</p>
  <${GoOn} label="Start again" button="Start again" path="${path}/retry" task=${commands.length === 1 ? commands[0] : undefined} limits=${limits} />
`;

/** The fields are new totals for the limits that stopped the run. */
function GoOn({ label, button, path, task, limits }) {
  const stuck = limits.find(({ reached, suggested }) => suggested <= reached);
  if (stuck) {
    const flag = `--${stuck.option.replaceAll("_", "-")}`;
    return html`<p class="muted">This server allows no more. To go on, start it with a higher <code>${flag}</code>.</p>`;
  }
  function total(values, { option, reached, most }) {
    const value = amount(values, option, { above: reached, most });
    if (value === undefined) throw fieldError(option, "Give the new total.");
    return [option, value];
  }
  const send = (values) => postAndMoveOn(path, { task, ...Object.fromEntries(limits.map((each) => total(values, each))) });
  const field = ({ option, suggested }) =>
    html`<${Field} label=${capital(`new ${LIMITS[option].label}`)} name=${option} inputmode="decimal" defaultValue=${suggested} />`;
  return html`
    <${Form} class="budget fields" label=${label} send=${send}>
      ${limits.map(field)}
      <${Deliberate} class="primary">${button}<//>
    <//>
  `;
}
