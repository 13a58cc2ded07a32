// What a run changed: each task's patch with its checks, and the ways to take it or take it back.
import { html, useState } from "../vendor/htm-preact.js";
import { clip, plural, revealed } from "../data/format.js";
import { runLink } from "../data/route.js";
import { ROOT, hasEnded, stepOf } from "../data/status.js";
import { Card, Some } from "./basics.js";
import { CheckRows } from "./checks.js";
import { Diff } from "./diff.js";
import { Action } from "./forms.js";
import { Discard } from "./gaps.js";

const STATES = {
  landed: ["good", "Landed"],
  undone: ["idle", "Undone"],
  "partly-undone": ["warn", "Partly undone"],
  unmerged: ["busy", "Not merged yet"],
  held: ["warn", "Held back"],
};
const UNDO = "Take this run's changes out of your files?";
const UNDO_ALL = "Undo all of it? That includes what changed during its long commands, which may be your own work.";
const names = (files) => revealed(files.join(", "));

export function Changes({ run, tasks }) {
  const [undone, setUndone] = useState();
  const path = `/runs/${run.run_id}`;
  const [undo, redo, lost] = ["undo", "redo", "see-lost"].map((kind) => stepOf(run, kind));
  const hasUnsure = undone?.unsure.length > 0 || undo?.deleted > 0;
  const actions = html`<div class="row">
    ${undo && html`<${Action} key="undo" path="${path}/undo" warning=${UNDO} then=${setUndone}>Undo<//>`}
    ${hasUnsure && html`<${Action} key="undo all" path="${path}/undo" body=${{ all: true }} warning=${UNDO_ALL} then=${setUndone}>Undo all<//>`}
    ${redo && html`<${Action} key="redo" path="${path}/apply" then=${() => setUndone()}>Redo<//>`}
  </div>`;
  const ended = new Set(tasks.filter((task) => hasEnded(task.status)).map((task) => task.name));
  const idle = tasks.filter((task) => task.status === "succeeded" && task.changed_nothing && task.name !== ROOT).map((task) => task.name);
  const patches = run.patches.toSorted((a, b) => (b.state === "unmerged") - (a.state === "unmerged"));
  const row = (patch) => html`<${Patch} key=${patch.task} run=${run} patch=${patch} ended=${ended.has(patch.task)}>
    <${OwnDiff} run=${run} task=${patch.task} />
  <//>`;
  return html`
    ${
      (patches.length + idle.length > 0 || undo || undone || redo || run.branch) &&
      html`<${Card} key="patches" title="Patches" aside=${actions}>
        ${run.branch && html`<p class="muted">On the branch <code>${run.branch}</code>${run.commit && `, at ${run.commit.slice(0, 10)}`}. Your files are untouched.</p>`}
        ${redo && html`<p class="note idle">${undo ? "Some of these changes were" : "These changes were"} undone. The diff shows what the run had made.</p>`}
        ${undo?.deleted > 0 && html`<p class="note warn">It deleted ${plural(undo.deleted, "ignored or large file")}, which the diff does not show.</p>`}
        ${lost && html`<p class="note bad">Changed while a command ran, with no copy: ${names(lost.files)}</p>`}
        ${undone?.clashes.length > 0 && html`<p class="note warn">Left alone, since you changed the same lines: ${names(undone.clashes)}</p>`}
        ${undone?.unsure.length > 0 && html`<p class="note warn">Left alone, since you may have changed them during a long command: ${names(undone.unsure)}</p>`}
        ${undone?.restored.length === 0 && html`<p class="note idle">Nothing was undone.</p>`}
        ${idle.length > 0 && html`<p class="note warn">Succeeded, but changed no file: ${clip(names(idle), 500)}</p>`}
        ${undone?.saved && html`<p class="muted">Copies of what this overwrote are in <code>${undone.saved}</code></p>`}
        <${Some} items=${patches} step=${20}>${(some) => html`<ul class="rows">${some.map(row)}</ul>`}<//>
      <//>`
    }
    <${Diff} key="diff" run=${run} />
  `;
}

export function Patch({ run, patch, ended, children }) {
  const { task, files, commit } = patch;
  const held = ended && patch.state === "unmerged";
  const [tone, words] = STATES[held ? "held" : patch.state];
  const own = (each) => (each.task ?? ROOT) === task;
  const checks = run.checks.filter(own);
  const facts = [plural(files, "file"), commit?.slice(0, 10), !checks.length && "no check of its own"];
  return html`<li class="patch" aria-label="Patch of ${task}">
    <div class="row">
      <span class="status ${tone}">${words}</span>
      <a class="asker" href=${runLink(run.run_id, { task, tab: "changes" })}>${task}</a>
      <span class="muted grow">${facts.filter(Boolean).join(" · ")}</span>
      ${
        held &&
        run.may_apply &&
        html`<${Action} path="/runs/${run.run_id}/apply" body=${{ task }} label="Apply ${task}"
          warning="Apply the patch of ${task} with no check?">Apply<//>`
      }
      ${held && html`<${Discard} run=${run} task=${task} />`}
    </div>
    <${CheckRows} checks=${checks} />
    ${run.caveats.filter(own).map(({ text }) => html`<p class="note warn">${text}</p>`)}
    ${children}
  </li>`;
}

/** Loaded only when it is opened, since a run can have hundreds. */
function OwnDiff({ run, task }) {
  const [open, setOpen] = useState(false);
  return html`<details onToggle=${({ currentTarget }) => setOpen(currentTarget.open)}>
    <summary class="muted">Its diff</summary>
    ${open && html`<div class="stack"><${Diff} run=${run} task=${task} /></div>`}
  </details>`;
}
