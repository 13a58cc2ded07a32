// Runs, one a row, with those of one session together.
import { html } from "../vendor/htm-preact.js";
import { duration, plural, spent, sum, title } from "../data/format.js";
import { runLink } from "../data/route.js";
import { Ago, Loaded, Status, StatusBar } from "./basics.js";

export const RunList = ({ resource, empty, action }) => html`
  <${Loaded} resource=${resource}>
    ${({ runs, hasOlder }) => html`
      ${runs.length ? html`<ul class="runs">${bySession(runs).map((each) => sessionRows(each, action))}</ul>` : empty}
      ${hasOlder && html`<p class="more"><button onClick=${resource.showOlder}>Show older runs</button></p>`}
    `}
  <//>
`;

function bySession(runs) {
  const sessions = new Map(runs.map((run) => [run.session_id, []]));
  for (const run of runs) sessions.get(run.session_id).push(run);
  return [...sessions];
}

const sessionRows = ([id, runs], action) => html`
  <li key=${id} class=${runs[0].session_runs > 1 ? "session" : ""}>
    ${
      runs[0].session_runs > 1 &&
      html`<a class="session-link" href="#/sessions/${id}">Session · ${plural(runs[0].session_runs, "run")} · ${spent(runs[0].session_spend)}</a>`
    }
    ${runs.map((run) => html`<${RunRow} key=${run.run_id} run=${run} action=${action} />`)}
  </li>
`;

function RunRow({ run, action }) {
  const tasks = sum(Object.values(run.task_counts));
  return html`
    <div class="run-row">
      <${Status} status=${run.status} />
      <div class="what">
        <a href=${runLink(run.run_id)}>${title(run)}</a>
        <p class="muted"><${Ago} time=${run.created} /> · ${trouble(run) ?? `worked ${duration(run.seconds)}`}</p>
      </div>
      <div class="progress muted">
        ${tasks > 0 && html`${run.task_counts.succeeded ?? 0} of ${plural(tasks, "task")}<${StatusBar} counts=${run.task_counts} />`}
      </div>
      <span class="figure">${spent(run.spend)}</span>
      ${action?.(run)}
    </div>
  `;
}

/** The one line that says why a run needs a look, if it does. */
function trouble({ status, questions, error, gaps, notice }) {
  if (questions.length) return `${questions[0].task} is waiting for you`;
  if (error) return error;
  const cause = gaps.find((gap) => gap.cause !== "blocked") ?? gaps[0];
  return cause && status !== "cancelled" ? `${cause.task}: ${cause.reason}` : notice;
}
