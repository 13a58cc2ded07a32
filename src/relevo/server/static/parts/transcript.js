// What one agent was told, what it said, and what its tools gave back.
import { html } from "../vendor/htm-preact.js";
import { withQuery } from "../data/api.js";
import { clip, printed } from "../data/format.js";
import { POLL_MS, useResource } from "../data/resource.js";
import { Arguments } from "./arguments.js";
import { Empty, Loaded, Some } from "./basics.js";
import { Markdown } from "./markdown.js";

const SPEAKERS = { task: "Task", person: "You" };

export function Transcript({ id, task, ended }) {
  const resource = useResource(withQuery(`/runs/${id}/transcript`, { task }), { rest: () => (ended ? Infinity : POLL_MS) });
  return html`<${Loaded} resource=${resource}>${(entries) => html`<${Entries} entries=${entries} />`}<//>`;
}

function Entries({ entries }) {
  const turns = [];
  for (const entry of entries) {
    if (entry.type === "user" || entry.type === "reply") turns.push({ ...entry, results: new Map() });
    if (entry.type === "toolresult") turns.findLast((turn) => turn.type === "reply")?.results.set(entry.call_id, entry);
  }
  if (!turns.length) return html`<${Empty} title="No transcript">This task has not talked to a model.<//>`;
  return html`<${Some} items=${turns}>${(some) => html`<ol class="card turns">${some.map(Turn)}</ol>`}<//>`;
}

function Turn({ type, kind = "task", model, text, calls = [], results }) {
  if (type === "user")
    return html`<li><span class="label">${SPEAKERS[kind] ?? "Relevo"}</span><p class="plain">${text}</p></li>`;
  return html`
    <li>
      <span class="label">${model}</span>
      <div>${text && html`<${Markdown} text=${text} />`}${calls.map((call) => Call(call, results.get(call.id)))}</div>
    </li>
  `;
}

function Call(call, result) {
  const values = valuesOf(call.arguments);
  const subject = Object.values(values).find((value) => typeof value === "string") ?? "";
  return html`
    <details>
      <summary>
        <code><strong>${call.name}</strong> ${clip(subject, 90)}</code>
        ${result?.status && result.status !== "ok" && html` <span class="status bad">${result.status}</span>`}
      </summary>
      <${Arguments} values=${values} />
      <pre tabindex="0">${printed(result?.text ?? "No result yet.")}</pre>
    </details>
  `;
}

function valuesOf(text) {
  try {
    return { ...JSON.parse(text) };
  } catch {
    return { arguments: text }; // a model can write anything
  }
}
