// Who does the work, what is queued, and the dead-letter queue.
import { html } from "../vendor/htm-preact.js";
import { duration, number, title } from "../data/format.js";
import { useResource, useRuns } from "../data/resource.js";
import { Ago, Card, Empty, Loaded, Table } from "../parts/basics.js";
import { Action } from "../parts/forms.js";
import { RunList } from "../parts/run-list.js";

export function Workers() {
  const retry = (run) => html`<${Action} path="/runs/${run.run_id}/retry" label="Retry ${title(run)}">Retry<//>`;
  const empty = html`<${Empty} title="No task has failed">Runs with a failed task wait here to be retried.<//>`;
  return html`
    <header class="heading"><h1>Workers</h1></header>
    <${Loaded} resource=${useResource("/overview")}>
      ${({ workers, queues }) => html`<${Live} workers=${workers} /><${Queues} queues=${queues} />`}
    <//>
    <${Card} title="Dead-letter queue" aside=${html`<span class="muted">Runs with a failed task</span>`}>
      <${RunList} resource=${useRuns({ dead: true })} empty=${empty} action=${retry} />
    <//>
  `;
}

function Live({ workers }) {
  const row = ({ id, queues, slots, running, seen }) => [
    html`<code>${id}</code>`,
    queues.join(", ") || "Its own run",
    `${number(running)} of ${number(slots)}`,
    html`<${Ago} time=${seen} />`,
  ];
  const columns = ["Worker", "Queues", "Slots in use", "Last seen"];
  return html`
    <${Card} title="Live workers">
      ${
        workers.length
          ? html`<${Table} label="Live workers" columns=${columns} rows=${workers.map(row)} numeric=${2} />`
          : html`<${Empty} title="No worker is running">Queued runs wait until you start one with <code>relevo worker</code>.<//>`
      }
    <//>
  `;
}

function Queues({ queues }) {
  const row = ({ name, ready, running, oldest_seconds, workers }) => [
    name,
    number(ready),
    number(running),
    ready ? duration(oldest_seconds) : "None",
    workers || html`<span class="status bad">No worker</span>`,
  ];
  const columns = ["Queue", "Ready", "Running", "Longest wait", "Workers"];
  return html`
    <${Card} title="Queues">
      ${
        queues.length
          ? html`<${Table} label="Queues" columns=${columns} rows=${queues.map(row)} numeric=${1} />`
          : html`<${Empty} title="Nothing is queued">Tasks that wait for a worker are counted here.<//>`
      }
    <//>
  `;
}
