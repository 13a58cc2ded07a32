// What all runs have spent: by day, model, budget and workspace.
import { html } from "../vendor/htm-preact.js";
import { get, withQuery } from "../data/api.js";
import { day, money, spent, tokens } from "../data/format.js";
import { daysAgo, daysFrom, firstDay, periodOf } from "../data/periods.js";
import { useResource } from "../data/resource.js";
import { Card, Empty, Loaded } from "../parts/basics.js";
import { Period } from "../parts/period.js";
import { Breakdown, measureOf } from "../parts/spend.js";

const MOST_DAYS = 365;

export function Spending({ query }) {
  const period = periodOf(query, "30");
  const since = firstDay(period);
  const costs = ["day", "model", "budget", "workspace"].map((by) => withQuery("/cost", { by, since }));
  const load = (totals) => Promise.all([totals, ...costs].map(get));
  const named = (rows) => rows.map((row) => [row.key ?? "None", row]);
  return html`
    <header class="heading"><h1>Spend</h1><${Period} period=${period} /></header>
    <${Loaded} resource=${useResource(withQuery("/totals", { since }), { load })}>
      ${([{ spend }, days, models, budgets, workspaces]) =>
        days.length
          ? html`
              <${Days} total=${spend} rows=${days} first=${since ?? days[0].key} />
              <${Breakdown} by="Model" total=${spend} parts=${named(models)} />
              <${Breakdown} by="Budget" total=${spend} parts=${named(budgets)} />
              ${workspaces.length > 1 && html`<${Breakdown} by="Workspace" total=${spend} parts=${named(workspaces)} />`}
            `
          : html`<div class="card"><${Empty} title="Nothing spent">No model was called in this period.<//></div>`}
    <//>
  `;
}

function Days({ total, rows, first }) {
  const measure = measureOf(total);
  const days = daysFrom([first, daysAgo(MOST_DAYS)].sort()[1]);
  const shown = rows.filter((row) => days.includes(row.key));
  const most = Math.max(0, ...shown.map((row) => row[measure]));
  const width = 100 / days.length;
  const column = (row) => {
    const height = Math.max(1, (100 * row[measure]) / most || 0);
    const words = `${day(row.key)}: ${spent(row)}`;
    return html`<rect class="busy" role="img" aria-label=${words} rx="2" x="${(days.indexOf(row.key) + 0.15) * width}%"
      width="${0.7 * width}%" y="${100 - height}%" height="${height}%"><title>${words}</title></rect>`;
  };
  return html`
    <${Card} title="By day" aside=${html`<strong>${spent(total)}</strong>`}>
      <p class="muted">${(measure === "cost_usd" ? money : tokens)(most)}</p>
      <svg class="columns">${shown.map(column)}</svg>
      <p class="ends muted"><span>${day(days[0])}</span><span>Days are in UTC</span><span>${day(days.at(-1))}</span></p>
    <//>
  `;
}
