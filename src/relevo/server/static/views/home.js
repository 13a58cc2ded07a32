// The morning view: what finished, what failed, what it cost and who is waiting.
import { html } from "../vendor/htm-preact.js";
import { withQuery } from "../data/api.js";
import { moment, number, plural, totalSpent } from "../data/format.js";
import { useRuns } from "../data/resource.js";
import { Card, Empty, Tile } from "../parts/basics.js";
import { NewRun } from "../parts/composer.js";
import { Questions } from "../parts/question.js";
import { RunList } from "../parts/run-list.js";

const GROUPS = new Map([
  ["complete", { label: "Complete", tone: "good", status: ["complete"] }],
  ["failed", { label: "Failed or partial", tone: "bad", status: ["failed", "aborted", "partial"] }],
  ["active", { label: "In progress", tone: "busy", status: ["queued", "running", "waiting", "paused"] }],
]);
const MOST_QUESTIONS = 2;

export function Home({ filter, questions }) {
  const latest = useRuns();
  const runs = latest.value?.runs ?? [];
  const group = GROUPS.get(filter);
  const scope = `${latest.value?.hasOlder ? "The latest " : ""}${plural(runs.length, "run")}`;
  const empty = html`<${Empty} title="No runs yet">Start one by saying what should be done. The work goes on after you close this page.<//>`;
  return html`
    <header class="heading">
      <h1>Runs</h1>
      ${runs.length > 0 && html`<p class="muted">${scope} since ${moment(runs.at(-1).created)}</p>`}
    </header>
    ${runs.length > 0 && html`<${Summary} runs=${runs} filter=${filter} waiting=${questions.length} />`}
    <div class="split" key="split">
      <div class="stack">
        <${Questions} key="questions" questions=${questions.slice(0, MOST_QUESTIONS)} withRun />
        ${questions.length > MOST_QUESTIONS && html`<a href="#/inbox">${questions.length - MOST_QUESTIONS} more in the inbox</a>`}
        <${NewRun} key="new" />
      </div>
      ${
        group
          ? html`<${Filtered} key=${filter} group=${group} />`
          : html`<${Card} key="latest" title="Latest runs"><${RunList} resource=${latest} empty=${empty} /><//>`
      }
    </div>
  `;
}

function Summary({ runs, filter, waiting }) {
  const tile = (label, count, tone, href, current) => html`
    <a class="tile ${count ? tone : ""}" href=${href} aria-current=${current ? "true" : null}>
      <span class="label">${label}</span><strong>${number(count)}</strong>
    </a>
  `;
  return html`
    <section class="tiles summary" aria-label="Summary">
      ${[...GROUPS].map(([show, { label, tone, status }]) => {
        const count = runs.filter((run) => status.includes(run.status)).length;
        return tile(label, count, tone, withQuery("#/", { show: show === filter ? null : show }), show === filter);
      })}
      ${tile("Waiting for you", waiting, "ask", "#/inbox")}
      <${Tile} label="Spent" value=${totalSpent(runs)} />
    </section>
  `;
}

function Filtered({ group }) {
  const empty = html`<${Empty} title="None">No run is ${group.label.toLowerCase()}.<//>`;
  return html`
    <${Card} title=${group.label} aside=${html`<a href="#/">Show all</a>`}>
      <${RunList} resource=${useRuns({ status: group.status })} empty=${empty} />
    <//>
  `;
}
