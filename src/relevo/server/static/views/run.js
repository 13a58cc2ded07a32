// One run: how it stands, what it needs from you, and its work in detail.
import { html, useMemo, useState } from "../vendor/htm-preact.js";
import { capital, duration, moment, number, plural, title, tokens } from "../data/format.js";
import { useLiveRun } from "../data/live-run.js";
import { runLink } from "../data/route.js";
import { ROOT, canRetry, countStatuses, hasEnded } from "../data/status.js";
import { rootTask } from "../data/tasks.js";
import { Card, Loaded, Status, StatusBar, Tabs, Tile, countsInWords } from "../parts/basics.js";
import { Checks } from "../parts/checks.js";
import { Reply } from "../parts/composer.js";
import { Diff } from "../parts/diff.js";
import { Events } from "../parts/events.js";
import { Action } from "../parts/forms.js";
import { Gaps } from "../parts/gaps.js";
import { Graph } from "../parts/graph.js";
import { Markdown } from "../parts/markdown.js";
import { Questions } from "../parts/question.js";
import { Spend, SpendTile } from "../parts/spend.js";
import { Timeline } from "../parts/timeline.js";
import { Task } from "./task.js";

const TABS = ["overview", "spend", "changes", "events"];
const MOST_REPORTS = 30;

export function Run({ route }) {
  const live = useLiveRun(route.id);
  const { value: run, history } = live;
  const tasks = useMemo(() => run && [rootTask(run, history), ...run.tasks], [run, history.track(ROOT).events.length]);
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
    <${Questions} key="questions" questions=${run.questions} />
    <${Gaps} key="gaps" run=${run} tasks=${tasks} />
    <${Tabs} key="tabs" label="Run" tabs=${tabs} />
    ${current === "overview" && html`<${Overview} run=${run} tasks=${tasks} history=${history} />`}
    ${current === "spend" && html`<${Spend} run=${run} tasks=${tasks} />`}
    ${current === "changes" && html`<${Diff} key=${ended} id=${id} ended=${ended} />`}
    ${current === "events" && html`<${Events} id=${id} events=${history.events} />`}
    ${(ended || run.model) && html`<${Reply} key="reply" run=${run} />`}
  `;
}

function Heading({ run }) {
  const path = `/runs/${run.run_id}`;
  const failed = canRetry(run.status) || run.tasks.some((task) => canRetry(task.status));
  return html`
    <header class="heading">
      <p class="crumbs"><a href="#/">Runs</a> / <a href="#/sessions/${run.session_id}">Session</a> / ${run.run_id}</p>
      <h1>${title(run)}</h1>
      <div class="row actions">
        ${run.status === "paused" && html`<${Action} key="resume" path="${path}/resume">Continue<//>`}
        ${
          hasEnded(run.status)
            ? failed && html`<${Action} key="retry" path="${path}/retry">Retry run<//>`
            : html`<${Action} key="cancel" path="${path}/cancel" warning="Cancel this run? Its unfinished tasks will stop.">Cancel run<//>`
        }
      </div>
      <p class="row muted">
        <span role="status" aria-label="Run status"><${Status} status=${run.status} /></span>
        ${[`Started ${moment(run.created)}`, run.model, run.workspace?.split("/").at(-1)].filter(Boolean).join(" · ")}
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
      <${SpendTile} usage=${run.usage} limits=${run.limits} />
      <${Tile} label="Worked" value=${duration(run.seconds)}>
        <span class="muted">${plural(run.usage.model_calls, "model call")} · ${tokens(run.usage.total_tokens)}</span>
      <//>
    </section>
  `;
}

function Overview({ run, tasks, history }) {
  const writing = history.track(ROOT).liveText;
  const rootWorks = run.model || !run.tasks.length;
  const rows = useMemo(() => (rootWorks ? tasks : run.tasks), [tasks]);
  const answer =
    run.answer &&
    html`<${Answer} key="answer" text=${run.answer} folded=${!rootWorks && run.tasks.length > MOST_REPORTS} />`;
  return html`
    ${writing && html`<${Card} key="writing" title="Writing now"><p class="plain">${writing}</p><//>`}
    ${rootWorks && answer}
    <${Checks} key="checks" checks=${run.checks.filter((check) => !check.task)} />
    ${run.tasks.length > 0 && html`<${Card} key="graph" title="Task graph"><${Graph} run=${run} /><//>`}
    <${Timeline} key="timeline" run=${run} tasks=${rows} history=${history} />
    ${!rootWorks && answer}
  `;
}

/** Without a root agent the answer is every report in a row. A long row of them is drawn only on request. */
function Answer({ text, folded }) {
  const [opened, setOpened] = useState(false);
  const toggle = html`<button aria-expanded=${String(opened)} onClick=${() => setOpened(!opened)}>All reports</button>`;
  return html`
    <${Card} title="Answer" aside=${folded && toggle}>
      ${(opened || !folded) && html`<div class="answer" tabindex="0"><${Markdown} text=${text} /></div>`}
    <//>
  `;
}
