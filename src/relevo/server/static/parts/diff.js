// The changes of a run or a task, a file at a time.
import { html, useLayoutEffect, useMemo } from "../vendor/htm-preact.js";
import { withQuery } from "../data/api.js";
import { revealed } from "../data/format.js";
import { filesOf } from "../data/patch.js";
import { POLL_MS, useResource } from "../data/resource.js";
import { hasEnded } from "../data/status.js";
import { Empty, Loaded, Some } from "./basics.js";

const LINE_KINDS = { "+": "added", "-": "removed", "@": "hunk" };
const MOST_OPEN = 10;

export function Diff({ run, task }) {
  const ended = hasEnded(run.status);
  const resource = useResource(withQuery(`/runs/${run.run_id}/diff`, { task }), { rest: () => (ended ? Infinity : POLL_MS) });
  useLayoutEffect(resource.refresh, [ended && run.last_event, JSON.stringify(run.patches)]);
  return html`<${Loaded} resource=${resource}>${({ diff }) => html`<${Files} diff=${diff} />`}<//>`;
}

function Files({ diff }) {
  const files = useMemo(() => filesOf(diff), [diff]);
  if (!files.length) return html`<${Empty} title="No changes">No file has been changed.<//>`;
  return html`<${Some} items=${files} step=${MOST_OPEN}>${(some) => some.map((file) => html`<${File} ...${file} />`)}<//>`;
}

function File({ name, fate, lines }) {
  const count = (sign) => lines.filter((line) => line.startsWith(sign)).length;
  const row = (line) => html`<span class=${LINE_KINDS[line[0]]}>${revealed(line)}${"\n"}</span>`;
  return html`
    <details class="card diff" open>
      <summary>
        <code>${revealed(name)}</code>${fate && html` <span class="idle">${revealed(fate)}</span>`}
        ${lines.length > 0 && html` <span class="good">+${count("+")}</span> <span class="bad">−${count("-")}</span>`}
      </summary>
      ${lines.length > 0 && html`<${Some} items=${lines} step=${500}>${(some) => html`<pre tabindex="0"><code>${some.map(row)}</code></pre>`}<//>`}
    </details>
  `;
}
