// Every task on one clock: its attempts, retries, takeovers and waits for a person.
import { html, useMemo, useState } from "../vendor/htm-preact.js";
import { clock, duration, middle, now, plural, spent, sum } from "../data/format.js";
import { runLink } from "../data/route.js";
import { ROOT, TONES, byUrgency, hasEnded } from "../data/status.js";
import { waitInWords } from "../data/tasks.js";
import { Card, Empty, Some, Status } from "./basics.js";

const ROWS = 30;
const LONGEST_IDLE = 0.2; // of the time worked, so that a night's wait does not squeeze the work out of sight
const ENDINGS = {
  retry: { tone: "bad", words: "failed, and was retried" },
  "lease-expired": { tone: "lost", words: "lost its worker" },
  waiting: { tone: "good", words: "then waited" },
  ready: { tone: "good", words: "then went on" },
  "handed-back": { tone: "good", words: "handed back" },
};
const LEGEND = {
  good: "Worked",
  busy: "Working",
  bad: "Failed",
  warn: "Partial",
  lost: "Worker lost",
  idle: "Cancelled",
  ask: "Waiting for you",
};

export function Timeline({ run, tasks, history }) {
  const [search, setSearch] = useState("");
  const long = tasks.length > ROWS;
  const shown = useMemo(() => {
    const found = tasks.filter((task) => `${task.name} ${task.status}`.toLowerCase().includes(search.toLowerCase()));
    return long ? found.sort((a, b) => byUrgency(a, b) || b.attempts - a.attempts) : found;
  }, [tasks, search]);
  const scale = timeScale(history, hasEnded(run.status));
  const legend = html`<${Legend} spans=${tasks.flatMap((task) => history.track(task.name).spans)} />`;
  const aside = long
    ? html`<input type="search" aria-label="Find a task" placeholder="Find by name or status" onInput=${(e) => setSearch(e.target.value)} />`
    : legend;
  const row = (task) =>
    html`<${Row} key=${task.name} id=${run.run_id} task=${task} track=${history.track(task.name)} scale=${scale} />`;
  return html`
    <${Card} title="Timeline" aside=${aside}>
      ${long && legend}
      <div class="lane axis muted">
        <p><span>${clock(scale.start)}</span>${scale.shortened && html`<span>Long waits are shortened</span>`}<span>${clock(scale.end)}</span></p>
      </div>
      <${Some} items=${shown} step=${ROWS}>${(some) => html`<ul>${some.map(row)}</ul>`}<//>
      ${!shown.length && html`<${Empty} title="No task matches">Try part of a name, or a status such as “failed”.<//>`}
    <//>
  `;
}

function Legend({ spans }) {
  const tones = new Set(spans.map(toneOf));
  const used = Object.entries(LEGEND).filter(([tone]) => tones.has(tone));
  return html`<p class="legend muted">${used.map(([tone, words]) => html`<span class=${tone}>${words}</span>`)}</p>`;
}

const toneOf = ({ kind, outcome }) =>
  kind === "person" ? "ask" : (ENDINGS[outcome]?.tone ?? TONES[outcome] ?? "busy");

function Row({ id, task, track, scale }) {
  const worked = sum(
    track.spans.filter((span) => span.kind === "work").map((span) => (span.end ?? scale.end) - span.start),
  );
  const notes = [
    track.spans.length && duration(worked),
    !track.spans.length && waitInWords(task),
    task.usage.model_calls && spent(task.spend),
    track.retries && (track.retries === 1 ? "1 retry" : `${track.retries} retries`),
    track.takeovers && plural(track.takeovers, "takeover"),
  ];
  const delegated = task.name === ROOT && task.waits_for === "tasks";
  return html`
    <li class="lane">
      <div class="what">
        <a href=${runLink(id, { task: task.name })} title=${task.name}>${middle(task.name, 44)}</a>
        <p class="muted">${notes.filter(Boolean).join(" · ")}</p>
      </div>
      <svg role="img" aria-label=${track.spans.map((span) => inWords(span, scale)).join("; ") || "Not started"}>
        <line x2="100%" y1="50%" y2="50%" />
        ${track.spans.map((span) => html`<${Span} span=${span} scale=${scale} />`)}
      </svg>
      ${delegated ? html`<span class="status idle">Delegated</span>` : html`<${Status} status=${task.status} />`}
    </li>
  `;
}

function Span({ span, scale }) {
  const [from, to] = [scale.at(span.start), scale.at(span.end ?? scale.end)];
  const waits = span.kind === "person";
  return html`
    <rect class=${toneOf(span)} x="${Math.min(from, 99.3)}%" width="${Math.max(to - from, 0.7)}%" y=${waits ? 7 : 2} height=${waits ? 6 : 16} rx="3">
      <title>${inWords(span, scale)}</title>
    </rect>
  `;
}

function inWords({ kind, start, end, attempt, worker, outcome }, scale) {
  const length = duration((end ?? scale.end) - start);
  if (kind === "person") return `Waited ${length} for a person`;
  return `Attempt ${attempt}, ${length} on ${worker}: ${ENDINGS[outcome]?.words ?? outcome ?? "working"}`;
}

/** `at(time)` is a percentage of the width. */
function timeScale({ events, idle }, ended) {
  const start = events[0]?.time ?? now();
  const end = Math.max(events.at(-1)?.time ?? start, ended ? 0 : now());
  const gaps = idle.map((gap) => ({ start: gap.start, length: (gap.end ?? end) - gap.start }));
  const longest = Math.max(5, LONGEST_IDLE * (end - start - sum(gaps.map((gap) => gap.length))));
  const cuts = gaps.filter((gap) => gap.length > longest);
  const cutBefore = (time) =>
    sum(cuts.map((gap) => Math.min(Math.max(time - gap.start, 0), gap.length) * (1 - longest / gap.length)));
  const width = end - start - cutBefore(end) || 1;
  return { start, end, shortened: cuts.length > 0, at: (time) => (100 * (time - start - cutBefore(time))) / width };
}
