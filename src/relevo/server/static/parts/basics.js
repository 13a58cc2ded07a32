// Small pieces that every view uses.
import { html, useState } from "../vendor/htm-preact.js";
import { ago, capital, moment, number, sum } from "../data/format.js";
import { TONES, occurring } from "../data/status.js";

export const Status = ({ status }) => html`<span class="status ${TONES[status]}">${capital(status)}</span>`;

export const Ago = ({ time }) => html`<time title=${moment(time)}>${ago(time)}</time>`;

export const Card = ({ title, aside, tone = "", children }) => html`
  <section class="card ${tone}" aria-label=${title}>
    <header><h2>${title}</h2>${aside}</header>
    ${children}
  </section>
`;

export const Empty = ({ title, children }) =>
  html`<div class="empty"><strong>${title}</strong><p>${children}</p></div>`;

/** Shows `children(value)` once a resource has loaded. */
export function Loaded({ resource, children }) {
  if (resource.value !== undefined) return children(resource.value);
  if (resource.error) return html`<${Empty} title="This could not be loaded">${resource.error.message}<//>`;
  return html`<p class="empty" role="status">Loading…</p>`;
}

export const Tile = ({ label, value, children }) => html`
  <div class="tile"><span class="label">${label}</span><strong>${value}</strong>${children}</div>
`;

/** `tabs` are `{label, href, current}`. They are links, so that each has an address. */
export const Tabs = ({ label, tabs }) => html`
  <nav class="tabs" aria-label=${label}>
    ${tabs.map((tab) => html`<a href=${tab.href} aria-current=${tab.current ? "page" : null}>${tab.label}</a>`)}
  </nav>
`;

/** `numeric` is the position of the first column that holds figures. */
export const Table = ({ label, columns, rows, numeric = Infinity }) => html`
  <div class="scrolls" role="group" aria-label=${label} tabindex="0">
    <table>
      <thead><tr>${columns.map((name, i) => html`<th scope="col" class=${i >= numeric ? "figure" : ""}>${name}</th>`)}</tr></thead>
      <tbody>
        ${rows.map((row) => html`<tr>${row.map((cell, i) => html`<td class=${i >= numeric ? "figure" : ""}>${cell}</td>`)}</tr>`)}
      </tbody>
    </table>
  </div>
`;

/** Shows `children(some)` for the first `step` items, and more on request, so that no list can freeze the page. */
export function Some({ items, step = 50, children }) {
  const [most, setMost] = useState(step);
  const left = items.length - most;
  return html`
    ${children(items.slice(0, most))}
    ${
      left > 0 &&
      html`<p class="more" key="more">
      <button onClick=${() => setMost(most + step)}>Show ${number(Math.min(step, left))} more</button>
      <span class="muted">${number(most)} of ${number(items.length)}</span>
    </p>`
    }
  `;
}

export const countsInWords = (counts) =>
  occurring(counts)
    .map(([status, n]) => `${number(n)} ${status}`)
    .join(", ");

/** One bar, shared among statuses. One failure in a thousand still gets a sliver that can be seen. */
export function StatusBar({ counts }) {
  const total = sum(Object.values(counts));
  const parts = occurring(counts).map(([status, count]) => [status, Math.max(count, total / 70)]);
  const whole = sum(parts.map(([, size]) => size));
  return html`<svg class="bar" role="img" aria-label=${countsInWords(counts) || "No tasks"}>
    ${parts.map(([status, size], i) => {
      const before = sum(parts.slice(0, i).map(([, each]) => each));
      return html`<rect class=${TONES[status]} x="${(100 * before) / whole}%" width="${(100 * size) / whole}%" height="100%" />`;
    })}
  </svg>`;
}

export const Meter = ({ share, label, tone = "busy" }) => html`
  <svg class="bar" role="img" aria-label=${label}>
    <rect class=${tone} width="${100 * Math.min(1, share || 0)}%" height="100%" />
  </svg>
`;
