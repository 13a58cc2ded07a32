// Where a run's money and tokens went.
import { html } from "../vendor/htm-preact.js";
import { exactMoney, money, number, plural, spent, tokens } from "../data/format.js";
import { runLink } from "../data/route.js";
import { Card, Empty, Meter, Some, Table, Tile } from "./basics.js";

const NEARLY_SPENT = 0.8;

const used = (amount, limit) => (limit ? amount / limit : 1);

export function SpendTile({ spend, limits }) {
  const bounds = [
    limits.max_cost != null && spend.cost_usd !== null && [used(spend.cost_usd, limits.max_cost), money(limits.max_cost)],
    limits.max_tokens != null && [used(spend.total_tokens, limits.max_tokens), tokens(limits.max_tokens)],
  ].filter(Boolean);
  const [share, limit] = bounds.sort(([a], [b]) => b - a)[0] ?? [];
  const words = limit ? `${Math.round(100 * share)}% of the limit of ${limit}` : "Each run has its own limit";
  return html`
    <${Tile} label="Spent" value=${spent(spend)}>
      ${limit && html`<${Meter} share=${share} label=${words} tone=${share > NEARLY_SPENT ? "warn" : "busy"} />`}
      <span class="muted">${words}</span>
    <//>
  `;
}

export function Spend({ run, tasks }) {
  const { usage } = run;
  if (!usage.model_calls) return html`<${Empty} title="Nothing spent">No model has been called in this run.<//>`;
  const link = ({ name }) => html`<a href=${runLink(run.run_id, { task: name })}>${name}</a>`;
  const ofModel = ([name, used]) => [name, { ...used, unpriced_tokens: used.cost_usd === null ? used.total_tokens : 0 }];
  return html`
    <${Breakdown} by="Model" total=${run.spend} parts=${Object.entries(run.usage_by_model).map(ofModel)} />
    <${Breakdown} by="Task" total=${run.spend} parts=${tasks.filter((task) => task.usage.model_calls).map((task) => [link(task), task.spend])} />
    ${
      usage.unconfirmed_tokens > 0 &&
      html`<p class="muted">This includes ${plural(usage.unconfirmed_tokens, "token")} charged for calls whose usage the provider never reported.</p>`
    }
  `;
}

export const measureOf = (total) => (total.cost_usd ? "cost_usd" : "total_tokens");

/** `parts` are `[name, spend]`. Money has enough digits here for the rows to add up. */
export function Breakdown({ by, total, parts }) {
  const measure = measureOf(total);
  const figures = (spend) => [spent(spend, exactMoney), number(spend.total_tokens)];
  const row = ([name, spend]) => {
    const share = spend[measure] / total[measure] || 0;
    return [name, html`<${Meter} share=${share} label="${Math.round(100 * share)}%" />`, ...figures(spend)];
  };
  const title = `By ${by.toLowerCase()}`;
  const last = parts.length > 1 ? [[html`<strong>Total</strong>`, "", ...figures(total)]] : [];
  return html`
    <${Card} title=${title} tone="spend">
      <${Some} items=${parts.toSorted(([, a], [, b]) => b[measure] - a[measure])}>
        ${(some) => html`<${Table} label=${title} columns=${[by, "Share", "Cost", "Tokens"]} rows=${[...some.map(row), ...last]} numeric=${2} />`}
      <//>
    <//>
  `;
}
