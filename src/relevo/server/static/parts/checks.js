// The checks that were run, each with its output.
import { html } from "../vendor/htm-preact.js";
import { Card, Some } from "./basics.js";

export function Checks({ checks }) {
  if (!checks.length) return null;
  const row = ({ name, passed, output }) => html`
    <details class="check" key=${name} open=${!passed}>
      <summary><span class="status ${passed ? "good" : "bad"}">${passed ? "Passed" : "Failed"}</span> <code>${name}</code></summary>
      <pre tabindex="0">${output || "No output."}</pre>
    </details>
  `;
  return html`<${Card} title="Checks"><${Some} items=${checks}>${(some) => some.map(row)}<//><//>`;
}
