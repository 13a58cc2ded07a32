// One run: how it stands, what it needs from you, and its work in detail.
import { html, useMemo } from "../vendor/htm-preact.js";
import { capital, duration, moment, number, plural, title, tokens } from "../data/format.js";
import { useLiveRun } from "../data/live-run.js";
import { runLink } from "../data/route.js";
import { ROOT, countStatuses, hasEnded, stepOf } from "../data/status.js";
import { tasksOf, waitInWords } from "../data/tasks.js";
import { Answer } from "../parts/answer.js";
import { Card, Loaded, Some, Status, StatusBar, Tabs, Tile, countsInWords } from "../parts/basics.js";
import { Changes } from "../parts/changes.js";
import { Checks } from "../parts/checks.js";
import { Reply } from "../parts/composer.js";
import { Events } from "../parts/events.js";
import { Action } from "../parts/forms.js";
import { Gaps } from "../parts/gaps.js";
import { Graph } from "../parts/graph.js";
import { Questions } from "../parts/question.js";
import { Spend, SpendTile } from "../parts/spend.js";
import { Timeline } from "../parts/timeline.js";
import { Unread } from "../parts/unread.js";
import { Task } from "./task.js";

const TABS = ["overview", "spend", "changes", "events"];
const RESUMES = { resume: "Continue", "raise-budget": "Continue", "pass-check": "Retry" };

export function Run({ route }) {
  const live = useLiveRun(route.id);
  const { value: run, history } = live;
  const tasks = useMemo(() => run && tasksOf(run), [run]);
  const shared = { run, tasks, history, tab: route.query.get("tab") };
  return html`<${Loaded} resource=${live}>
    ${() => (route.task ? html`<${Task} key=${route.task} name=${route.task} ...${shared} />` : html`<${Whole} ...${shared} />`)}
  <//>`;
}

function Whole({ run, tasks, history, tab }) {
  const id = run.run_id;
  const current = TABS.includes(tab) ? tab : TABS[0];
  const tabs = TABS.map((name) => ({
    label: capital(name),
    href: runLink(id, { tab: name }),
    current: name === current,
  }));
  const ended = hasEnded(run.status);
  const said = run.gaps.some((gap) => gap.reason === run.error);
  return html`
    <${Heading} run=${run} />
    <${Summary} run=${run} />
    ${run.notice && html`<p class="note warn">${run.notice}</p>`}
    ${run.error && !said && html`<p class="note bad">${run.error}</p>`}
    ${run.locked && run.status !== "complete" && html`<p class="note idle">${run.locked}</p>`}
    <${Questions} key="questions" questions=${run.questions} />
    <${Gaps} key="gaps" run=${run} tasks=${tasks} />
    <${Tabs} key="tabs" label="Run" tabs=${tabs} />
    ${current === "overview" && html`<${Overview} run=${run} tasks=${tasks} history=${history} />`}
    ${current === "spend" && html`<${Spend} run=${run} tasks=${tasks} />`}
    ${current === "changes" && html`<${Changes} run=${run} tasks=${tasks} />`}
    ${current === "events" && html`<${Events} id=${id} events=${history.events} />`}
    ${(ended || (run.model && !run.locked)) && html`<${Reply} key="reply" run=${run} />`}
    <${Unread} key="unread" run=${run} tasks=${tasks} />
  `;
}

function Heading({ run }) {
  const path = `/runs/${run.run_id}`;
  const resume = run.steps.find((step) => step.kind in RESUMES);
  return html`
    <header class="heading">
      <p class="crumbs"><a href="#/">Runs</a> / <a href="#/sessions/${run.session_id}">Session</a> / ${run.run_id}</p>
      <h1>${title(run)}</h1>
      <div class="row actions">
        ${resume && html`<${Action} key="resume" primary path="${path}/resume">${RESUMES[resume.kind]}<//>`}
        ${stepOf(run, "retry") && html`<${Action} key="retry" path="${path}/retry">Retry run<//>`}
        ${
          !hasEnded(run.status) &&
          html`<${Action} key="cancel" path="${path}/cancel" warning="Cancel this run? Its unfinished tasks will stop.">Cancel run<//>`
        }
      </div>
      <p class="row muted">
        <span role="status" aria-label="Run status"><${Status} status=${run.status} /></span>
        ${[`Started ${moment(run.created)}`, run.model, run.workspace?.split("/").at(-1), run.branch].filter(Boolean).join(" · ")}
      </p>
    </header>
  `;
}

function Summary({ run }) {
  const counts = countStatuses(run.tasks);
  const done = run.tasks.length ? `${number(counts.succeeded ?? 0)} of ${number(run.tasks.length)}` : "None";
  return html`
    <section class="tiles" aria-label="Summary">
      <${Tile} label="Tasks done" value=${done}>
        <${StatusBar} counts=${counts} />
        <span class="muted">${countsInWords(counts) || "Nothing has been delegated"}</span>
      <//>
      <${SpendTile} spend=${run.spend} limits=${run.limits} />
      <${Tile} label="Worked" value=${duration(run.seconds)}>
        <span class="muted">${plural(run.usage.model_calls, "model call")} · ${tokens(run.usage.total_tokens)}</span>
      <//>
    </section>
  `;
}

function Overview({ run, tasks, history }) {
  const writing = history.track(ROOT).liveText;
  const rootWorks = run.model || !run.tasks.length;
  const rows = useMemo(() => (rootWorks ? tasks : tasks.slice(1)), [tasks]);
  const answer = run.answer && html`<${Card} key="answer" title="Answer"><div class="answer" tabindex="0"><${Answer} run=${run} /></div><//>`;
  const isCut = run.request && run.request !== title(run);
  return html`
    ${isCut && html`<${Card} key="request" title="Request"><p class="plain answer" tabindex="0">${run.request}</p><//>`}
    ${writing && html`<${Card} key="writing" title="Writing now"><p class="plain">${writing}</p><//>`}
    ${rootWorks && answer}
    <${Checks} key="checks" checks=${run.checks.filter((check) => !check.task)} />
    <${Waiting} key="waiting" run=${run} tasks=${tasks} />
    ${run.tasks.length > 0 && html`<${Card} key="graph" title="Task graph"><${Graph} run=${run} /><//>`}
    <${Timeline} key="timeline" run=${run} tasks=${rows} history=${history} />
    ${!rootWorks && answer}
  `;
}

/** Waits for a person or for other tasks show elsewhere on the page. */
function Waiting({ run, tasks }) {
  const waiting = tasks.filter((task) => task.waits_for === "a time" || task.waits_for === "a merge");
  const row = (task) => html`<li key=${task.name}>
    <p><a class="asker" href=${runLink(run.run_id, { task: task.name })}>${task.name}</a> <span class="muted">${waitInWords(task)}</span></p>
  </li>`;
  return (
    waiting.length > 0 &&
    html`<${Card} title="Waiting"><${Some} items=${waiting} step=${5}>${(some) => html`<ul class="rows">${some.map(row)}</ul>`}<//><//>`
  );
}
