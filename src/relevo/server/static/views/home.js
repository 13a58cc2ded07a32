// The morning view: what finished, what failed, what it cost and who is waiting.
import { html, useEffect, useRef } from "../vendor/htm-preact.js";
import { withQuery } from "../data/api.js";
import { number, spent, sum } from "../data/format.js";
import { firstDay, periodOf } from "../data/periods.js";
import { useResource, useRuns } from "../data/resource.js";
import { setQuery } from "../data/route.js";
import { Card, Empty } from "../parts/basics.js";
import { NewRun } from "../parts/composer.js";
import { Period } from "../parts/period.js";
import { Questions } from "../parts/question.js";
import { RunList } from "../parts/run-list.js";

const GROUPS = new Map([
  ["complete", { label: "Complete", tone: "good", status: ["complete"] }],
  ["failed", { label: "Failed or partial", tone: "bad", status: ["failed", "aborted", "partial"] }],
  ["active", { label: "In progress", tone: "busy", status: ["queued", "running", "waiting", "paused"] }],
]);
const MOST_QUESTIONS = 3;
const TYPING_MS = 250;

export function Home({ query, questions }) {
  const period = periodOf(query, "all");
  const since = firstDay(period);
  const group = GROUPS.get(query.get("show"));
  const search = query.get("search");
  const runs = useRuns({ status: group?.status, search, since });
  const totals = useResource(withQuery("/totals", { since }));
  const listed = runs.value?.runs.map((run) => [run.run_id, run.status, run.spend.total_tokens]).join();
  useEffect(totals.refresh, [listed]); // or the tiles would trail the list below them
  const empty =
    group || search || since
      ? html`<${Empty} title="No run matches"><a href="#/">Show all</a><//>`
      : html`<${Empty} title="No runs yet">Start one by saying what should be done. The work goes on after you close this page.<//>`;
  return html`
    <header class="heading"><h1>Runs</h1><${Period} period=${period} /></header>
    <${Summary} query=${query} period=${period} totals=${totals.value} waiting=${questions.length} />
    <div class="split">
      <div class="stack">
        <${NewRun} />
        <${Questions} questions=${questions} step=${MOST_QUESTIONS} withRun />
      </div>
      <${Card} title=${group?.label ?? "Latest runs"} aside=${html`<${Search} text=${search ?? ""} />`}>
        <${RunList} resource=${runs} empty=${empty} />
      <//>
    </div>
  `;
}

function Search({ text }) {
  const typing = useRef();
  const input = useRef();
  if (input.current && input.current !== document.activeElement) input.current.value = text;
  function search({ target }) {
    clearTimeout(typing.current);
    typing.current = setTimeout(() => target.isConnected && setQuery({ search: target.value.trim() || null }), TYPING_MS);
  }
  return html`<input ref=${input} type="search" maxlength="300" aria-label="Search runs" placeholder="Search runs" defaultValue=${text} onInput=${search} />`;
}

function Summary({ query, period, totals, waiting }) {
  const tile = (label, value, tone, href, current) => html`
    <a class="tile ${tone || ""}" href=${href} aria-current=${current ? "true" : null}>
      <span class="label">${label}</span><strong>${totals ? value : "…"}</strong>
    </a>
  `;
  return html`
    <section class="tiles summary" aria-label="Summary">
      ${[...GROUPS].map(([show, { label, tone, status }]) => {
        const count = sum(status.map((each) => totals?.runs[each] ?? 0));
        const current = show === query.get("show");
        const href = withQuery("#/", { ...Object.fromEntries(query), show: current ? null : show });
        return tile(label, number(count), count && tone, href, current);
      })}
      ${tile("Waiting for you", number(waiting), waiting && "ask", "#/inbox")}
      ${tile("Spent", totals && spent(totals.spend), "", withQuery("#/spend", { days: period }))}
    </section>
  `;
}
