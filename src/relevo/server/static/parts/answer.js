// Answers and reports. An agent writes Markdown, and a command prints plain text.
import { html } from "../vendor/htm-preact.js";
import { printed } from "../data/format.js";
import { tasksOf } from "../data/tasks.js";
import { Some } from "./basics.js";
import { Markdown } from "./markdown.js";

export function Report({ task }) {
  const text = task.report ?? task.summary;
  return task.role || task.agent ? html`<${Markdown} text=${text} />` : html`<pre tabindex="0">${printed(text)}</pre>`;
}

/** The root's answer or, where it gave none, each task's report. */
export function Answer({ run }) {
  if (run.root.summary || !run.tasks.length) return html`<${Markdown} text=${run.answer} />`;
  const row = (task) => html`<li key=${task.name}>
    <h3>${task.name}</h3>
    ${task.status !== "succeeded" && html`<p class="muted">Not available (${task.status}): ${task.error}</p>`}
    ${task.summary && html`<${Report} task=${task} />`}
  </li>`;
  return html`<${Some} items=${tasksOf(run).slice(1)} step=${10}>${(some) => html`<ul class="rows">${some.map(row)}</ul>`}<//>`;
}
