// A tool call's arguments, each on its own, with text as it would be used.
import { html } from "../vendor/htm-preact.js";
import { revealed } from "../data/format.js";

const shown = (value) => revealed(typeof value === "string" ? value : JSON.stringify(value, null, 2));

export const Arguments = ({ values }) => html`
  <dl class="arguments">
    ${Object.entries(values).map(([name, value]) => html`<dt>${revealed(name)}</dt><dd><pre>${shown(value)}</pre></dd>`)}
  </dl>
`;
