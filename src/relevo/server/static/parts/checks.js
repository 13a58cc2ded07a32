// The checks that were run, each with its output.
import { html } from "../vendor/htm-preact.js";
import { printed } from "../data/format.js";
import { Card, Some } from "./basics.js";

export const Checks = ({ checks }) => checks.length > 0 && html`<${Card} title="Checks"><${CheckRows} checks=${checks} /><//>`;

export function CheckRows({ checks }) {
  const row = ({ name, passed, output }) => html`
    <details class="check" key=${name} open=${!passed}>
      <summary><span class="status ${passed ? "good" : "bad"}">${passed ? "Passed" : "Failed"}</span> <code>${name}</code></summary>
      <pre tabindex="0">${printed(output) || "No output."}</pre>
    </details>
  `;
  return html`<${Some} items=${checks}>${(some) => some.map(row)}<//>`;
}
