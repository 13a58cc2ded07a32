// The choice of a period, which is part of the address.
import { html } from "../vendor/htm-preact.js";
import { PERIODS } from "../data/periods.js";
import { setQuery } from "../data/route.js";

export const Period = ({ period }) => html`
  <select aria-label="Period" title="Days are in UTC" value=${period} onChange=${({ target }) => setQuery({ days: target.value })}>
    ${Object.entries(PERIODS).map(([days, words]) => html`<option value=${days}>${words}</option>`)}
  </select>
`;
