// What one agent was told, what it said, and what its tools gave back.
import { html } from "../vendor/htm-preact.js";
import { withQuery } from "../data/api.js";
import { clip } from "../data/format.js";
import { useResource } from "../data/resource.js";
import { Empty, Loaded, Some } from "./basics.js";
import { Markdown } from "./markdown.js";

const SPEAKERS = { task: "Task", person: "You" };

export function Transcript({ id, task, ended }) {
  const resource = useResource(withQuery(`/runs/${id}/transcript`, { task }), { settled: () => ended });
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

const Call = (call, result) => html`
  <details>
    <summary>
      <code><strong>${call.name}</strong> ${clip(call.arguments, 90)}</code>
      ${result?.status && result.status !== "ok" && html` <span class="status bad">${result.status}</span>`}
    </summary>
    <pre tabindex="0">${call.arguments}</pre>
    <pre tabindex="0">${result?.text ?? "No result yet."}</pre>
  </details>
`;
