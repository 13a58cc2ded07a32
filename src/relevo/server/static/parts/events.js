// Events as they were recorded, newest first.
import { html } from "../vendor/htm-preact.js";
import { capital, clock } from "../data/format.js";
import { runLink } from "../data/route.js";
import { Card, Some, Table } from "./basics.js";

const COLUMNS = ["Time", "Task", "Event", "Detail"];

export function Events({ id, events }) {
  const row = ({ time, task, type, worker, detail }) => {
    const told = type === "claimed" || type === "lease-expired" ? { ...detail, worker } : detail;
    const facts = Object.entries(told)
      .filter(([, value]) => value !== "")
      .map(([name, value]) => `${name.replaceAll("_", " ")}: ${shown(value)}`);
    const link = task !== null && html`<a href=${runLink(id, { task })}>${task}</a>`;
    return [clock(time), link, capital(type.replaceAll("-", " ")), facts.join(" · ")];
  };
  return html`
    <${Card} title="Events" tone="events" aside=${html`<span class="muted">Newest first</span>`}>
      <${Some} items=${events.toReversed()} step=${100}>
        ${(some) => html`<${Table} label="Events" columns=${COLUMNS} rows=${some.map(row)} />`}
      <//>
    <//>
  `;
}

function shown(value) {
  if (typeof value === "number") return Number(value.toFixed(6));
  return typeof value === "string" ? value : JSON.stringify(value);
}
