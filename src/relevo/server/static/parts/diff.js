// The changes of a run or a task, a file at a time.
import { html, useMemo } from "../vendor/htm-preact.js";
import { withQuery } from "../data/api.js";
import { revealed } from "../data/format.js";
import { useResource } from "../data/resource.js";
import { Empty, Loaded, Some } from "./basics.js";

const LINE_KINDS = { "+": "added", "-": "removed", "@": "hunk" };
const MOST_OPEN = 10;

export function Diff({ id, task, ended }) {
  const resource = useResource(withQuery(`/runs/${id}/diff`, { task }), { settled: () => ended });
  return html`<${Loaded} resource=${resource}>${({ diff }) => html`<${Files} diff=${diff} />`}<//>`;
}

function Files({ diff }) {
  const files = useMemo(() => diff.split(/^(?=diff --git )/m).filter((text) => text.trim()), [diff]);
  if (!files.length) return html`<${Empty} title="No changes">No file has been changed.<//>`;
  return html`<${Some} items=${files} step=${MOST_OPEN}>${(some) => some.map((text) => html`<${File} text=${text} />`)}<//>`;
}

function File({ text }) {
  const all = text.trimEnd().split(/\r?\n/);
  const first = all.findIndex((line) => line.startsWith("@@"));
  const lines = first < 0 ? all.slice(1, 4) : all.slice(first); // with no hunk, the header tells what happened
  const count = (sign) => lines.filter((line) => line.startsWith(sign)).length;
  const row = (line) => html`<span class=${LINE_KINDS[line[0]]}>${revealed(line)}${"\n"}</span>`;
  return html`
    <details class="card diff" open>
      <summary>
        <code>${all[0].replace(/^diff --git .* "?b\/|"$/g, "")}</code>
        <span class="good">+${count("+")}</span><span class="bad">−${count("-")}</span>
      </summary>
      <${Some} items=${lines} step=${500}>${(some) => html`<pre tabindex="0"><code>${some.map(row)}</code></pre>`}<//>
    </details>
  `;
}
