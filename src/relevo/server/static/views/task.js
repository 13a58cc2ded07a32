// One task: its report, evidence, checks, changes and transcript.
import { html } from "../vendor/htm-preact.js";
import { capital, clip, plural, spent, title } from "../data/format.js";
import { runLink } from "../data/route.js";
import { ROOT, hasEnded } from "../data/status.js";
import { kindOf, mayRetry, waitInWords } from "../data/tasks.js";
import { Report } from "../parts/answer.js";
import { Card, Empty, Some, Status, Tabs } from "../parts/basics.js";
import { Patch } from "../parts/changes.js";
import { Checks } from "../parts/checks.js";
import { Reply } from "../parts/composer.js";
import { Diff } from "../parts/diff.js";
import { Events } from "../parts/events.js";
import { Action } from "../parts/forms.js";
import { Markdown } from "../parts/markdown.js";
import { Questions } from "../parts/question.js";
import { Transcript } from "../parts/transcript.js";
import { Unread } from "../parts/unread.js";

const TABS = ["report", "changes", "transcript", "events"];

export function Task({ run, tasks, history, name, tab }) {
  const id = run.run_id;
  const task = tasks.find((each) => each.name === name);
  if (!task) return html`<${Empty} title="This run has no such task"><a href=${runLink(id)}>See its tasks</a><//>`;
  const current = TABS.includes(tab) ? tab : TABS[0];
  const tabs = TABS.map((each) => ({
    label: capital(each),
    href: runLink(id, { task: name, tab: each }),
    current: each === current,
  }));
  const ended = hasEnded(task.status);
  const track = history.track(name);
  const patch = run.patches.find((each) => each.task === name);
  const waits = waitInWords(task);
  return html`
    <${Heading} run=${run} task=${task} />
    ${task.error && html`<p class="note bad">${task.error}</p>`}
    ${waits && html`<p class="note ${task.wait ? "warn" : "idle"}">${waits}</p>`}
    <${Questions} key="questions" questions=${run.questions.filter((question) => question.task === name)} />
    <${Tabs} key="tabs" label="Task" tabs=${tabs} />
    ${current === "report" && html`<${Outcome} run=${run} task=${task} writing=${track.liveText} />`}
    ${current === "changes" && patch && html`<ul class="card"><${Patch} run=${run} patch=${patch} ended=${ended} /></ul>`}
    ${current === "changes" && html`<${Diff} run=${run} task=${name} />`}
    ${current === "transcript" && html`<${Transcript} key=${ended} id=${id} task=${name} ended=${ended} />`}
    ${current === "events" && html`<${Events} id=${id} events=${track.events} />`}
    ${task.role && (!ended || run.model) && html`<${Reply} key="reply" run=${run} task=${ended ? undefined : name} />`}
    <${Unread} key="unread" run=${run} tasks=${[task]} />
  `;
}

function Heading({ run, task }) {
  const path = `/runs/${run.run_id}`;
  const body = { task: task.name };
  const warning =
    task.name === ROOT ? "Cancel the whole run?" : `Cancel ${task.name}? Tasks that depend on it will be blocked.`;
  const facts = [
    kindOf(task),
    task.model,
    plural(task.attempts, "attempt"),
    task.usage.model_calls && spent(task.spend),
  ];
  return html`
    <header class="heading">
      <p class="crumbs"><a href="#/">Runs</a> / <a href=${runLink(run.run_id)}>${clip(title(run), 70)}</a></p>
      <h1>${task.name}</h1>
      <div class="row actions">
        ${mayRetry(run, task) && html`<${Action} key="retry" path="${path}/retry" body=${body}>Retry task<//>`}
        ${!hasEnded(task.status) && html`<${Action} key="cancel" path="${path}/cancel" body=${body} warning=${warning}>Cancel task<//>`}
      </div>
      <p class="row muted">
        <span role="status" aria-label="Task status"><${Status} status=${task.status} /></span>
        ${facts.filter(Boolean).join(" · ")}
      </p>
    </header>
  `;
}

function Outcome({ run, task, writing }) {
  const needs = (some) =>
    html`<p class="row muted">After ${some.map((name) => html`<a href=${runLink(run.run_id, { task: name })}>${name}</a>`)}</p>`;
  const evidence = (some) => html`<ul class="evidence">${some.map((line) => html`<li><code>${line}</code></li>`)}</ul>`;
  return html`
    <${Card} title=${task.role ? "Objective" : "Command"}>
      ${task.role ? html`<p class="plain">${task.objective}</p>` : html`<pre>${task.objective}</pre>`}
      ${task.depends_on.length > 0 && html`<${Some} items=${task.depends_on}>${needs}<//>`}
    <//>
    ${writing && html`<${Card} key="writing" title="Writing now"><p class="plain">${writing}</p><//>`}
    <${Card} key="report" title="Report">
      ${task.summary ? html`<${Report} task=${task} />` : html`<p class="muted">${hasEnded(task.status) ? "It ended without a report." : "No report yet."}</p>`}
    <//>
    ${task.review && html`<${Card} key="review" title="Review"><${Markdown} text=${task.review} /><//>`}
    <${Checks} key="checks" checks=${run.checks.filter((check) => (check.task ?? ROOT) === task.name)} />
    ${
      task.evidence.length + task.tools_used.length > 0 &&
      html`<${Card} key="evidence" title="Evidence" aside=${html`<span class="muted">What Relevo saw its tools do</span>`}>
      <${Some} items=${task.evidence}>${evidence}<//>
      <p class="muted">Tools used: ${task.tools_used.join(", ") || "none"}</p>
    <//>`
    }
  `;
}
