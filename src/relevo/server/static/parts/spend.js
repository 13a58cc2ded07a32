// Where a run's money and tokens went.
import { html } from "../vendor/htm-preact.js";
import { money, number, plural, spent, tokens } from "../data/format.js";
import { runLink } from "../data/route.js";
import { Card, Empty, Meter, Some, Table, Tile } from "./basics.js";

const NEARLY_SPENT = 0.8;

const used = (amount, limit) => (limit ? amount / limit : 1);

export function SpendTile({ usage, limits }) {
  const bounds = [
    limits.max_cost != null && usage.cost_usd !== null && [used(usage.cost_usd, limits.max_cost), money(limits.max_cost)],
    limits.max_tokens != null && [used(usage.total_tokens, limits.max_tokens), tokens(limits.max_tokens)],
  ].filter(Boolean);
  const [share, limit] = bounds.sort(([a], [b]) => b - a)[0] ?? [];
  const words = limit ? `${Math.round(100 * share)}% of the limit of ${limit}` : "Each run has its own limit";
  return html`
    <${Tile} label="Spent" value=${spent(usage)}>
      ${limit && html`<${Meter} share=${share} label=${words} tone=${share > NEARLY_SPENT ? "warn" : "busy"} />`}
      <span class="muted">${words}</span>
    <//>
  `;
}

export function Spend({ run, tasks }) {
  const { usage } = run;
  if (!usage.model_calls) return html`<${Empty} title="Nothing spent">No model has been called in this run.<//>`;
  const link = ({ name }) => html`<a href=${runLink(run.run_id, { task: name })}>${name}</a>`;
  return html`
    <${Breakdown} by="Model" total=${usage} parts=${Object.entries(run.usage_by_model)} />
    <${Breakdown} by="Task" total=${usage} parts=${tasks.filter((task) => task.usage.model_calls).map((task) => [link(task), task.usage])} />
    ${
      usage.unconfirmed_tokens > 0 &&
      html`<p class="muted">This includes ${plural(usage.unconfirmed_tokens, "token")} charged for calls whose usage the provider never reported.</p>`
    }
  `;
}

function Breakdown({ by, total, parts }) {
  const measure = total.cost_usd ? "cost_usd" : "total_tokens";
  const row = ([name, usage]) => {
    const share = usage[measure] / total[measure];
    const meter = html`<${Meter} share=${share} label="${Math.round(100 * share)}%" />`;
    const cost = usage.cost_usd === null ? "Unknown" : money(usage.cost_usd);
    return [name, meter, cost, number(usage.input_tokens), number(usage.output_tokens), number(usage.model_calls)];
  };
  const title = `By ${by.toLowerCase()}`;
  const columns = [by, "Share", "Cost", "Tokens in", "Tokens out", "Calls"];
  return html`
    <${Card} title=${title} tone="spend">
      <${Some} items=${parts.sort(([, a], [, b]) => b[measure] - a[measure])}>
        ${(some) => html`<${Table} label=${title} columns=${columns} rows=${some.map(row)} numeric=${2} />`}
      <//>
    <//>
  `;
}
