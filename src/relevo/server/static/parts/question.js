// Questions and approvals, answered in place. An answered one keeps its place, so that the next does not slide into it.
import { html, useLayoutEffect, useRef, useState } from "../vendor/htm-preact.js";
import { fieldError } from "../data/amounts.js";
import { get } from "../data/api.js";
import { revealed, title } from "../data/format.js";
import { useResource } from "../data/resource.js";
import { runLink } from "../data/route.js";
import { Arguments } from "./arguments.js";
import { Ago, Some } from "./basics.js";
import { Deliberate } from "./deliberate.js";
import { Form, postAndMoveOn } from "./forms.js";
import { Markdown } from "./markdown.js";

export function Questions({ questions, withRun, step = 10 }) {
  const seen = useRef(new Map()).current;
  for (const question of questions) seen.set(question.id, question);
  const open = new Set(questions.map((question) => question.id));
  const card = (each) => html`<${Question} key=${each.id} question=${each} open=${open.has(each.id)} withRun=${withRun} />`;
  return html`<${Some} items=${[...seen.values()]} step=${step}>${(some) => some.map(card)}<//>`;
}

function Question({ question, open, withRun }) {
  const { id, run_id, task, kind, text, asked } = question;
  const approval = kind === "approval";
  const [outcome, setOutcome] = useState();
  const findOut = () => get(`/questions/${id}`).then(inWords, (error) => (error.status === 404 ? "Its task has ended." : "Closed."));
  useLayoutEffect(() => {
    if (!open) findOut().then(setOutcome);
  }, [open]);
  const send = (body) => postAndMoveOn(`/questions/${id}/answer`, body);
  return html`
    <section class="card question ${open ? "ask" : "idle"}" aria-label="${approval ? "Approval for" : "Question from"} ${task}">
      <p class="muted">
        <a class="asker" href=${runLink(run_id, { task })}>${task}</a> ${approval ? "needs your approval" : "asks"}
        ${" · "}<${Ago} time=${asked} />${withRun && html`${" · "}<${RunName} id=${run_id} />`}
      </p>
      ${approval ? html`<${Call} ...${question} />` : html`<${Markdown} text=${text} />`}
      <div class="verdict">
        <div class="answers" inert=${!open}><${approval ? Decision : Answer} question=${question} send=${send} /></div>
        ${!open && html`<p class="outcome" role="status">${outcome}</p>`}
      </div>
    </section>
  `;
}

function inWords({ answer, approved }) {
  if (approved === null) return `Answered: ${answer}`;
  return approved ? "Approved, so the call has run or is about to." : "Refused, so the call was not made.";
}

/** A browser rounds a whole number of more than 15 digits, such as an id. The question's text has it exactly. */
const isRounded = (value) =>
  typeof value === "object" ? Object.values(value ?? {}).some(isRounded) : Number.isInteger(value) && !Number.isSafeInteger(value);

function Call({ text, tool, arguments: values, why }) {
  if (!Object.keys(values ?? {}).length || isRounded(values)) return html`<pre>${revealed(text)}</pre>`;
  return html`<p><code><strong>${revealed(tool)}</strong></code>: ${revealed(why)}.</p><${Arguments} values=${values} />`;
}

const Decision = ({ question, send }) => html`
  <${Form} class="row" send=${({ approve }) => send({ approve })}>
    <${Deliberate} class="primary" name="approve" value="once">Approve<//>
    ${question.always && html`<${Deliberate} name="approve" value="always">Always allow <code>${revealed(question.always)}</code> in this run<//>`}
  <//>
  <${Form} class="row grow" draft=${question.id} send=${({ text }) => send({ refuse: text })}>
    <input name="text" autocomplete="off" aria-label="Why you refuse" placeholder="Reason, to refuse" />
    <${Deliberate}>Refuse<//>
  <//>
`;

function Answer({ question, send }) {
  function write({ text }) {
    if (!text.trim()) throw fieldError("text", "Write an answer first.");
    return send({ text });
  }
  const choice = (option) => html`<${Deliberate} name="text" value=${option}>${option}<//>`;
  return html`
    ${question.options.length > 0 && html`<${Form} class="row" send=${send}>${question.options.map(choice)}<//>`}
    <${Form} class="row grow" draft=${question.id} send=${write}>
      <input name="text" autocomplete="off" aria-label="Your answer" placeholder="Write an answer" />
      <button class="primary">Answer</button>
    <//>
  `;
}

const titles = new Map(); // a title never changes, and the result that holds it can be large

function RunName({ id }) {
  const load = async (path) => titles.get(id) ?? titles.set(id, title(await get(path))).get(id);
  const name = useResource(`/runs/${id}`, { rest: () => Infinity, load }).value;
  return html`<a href=${runLink(id)}>${name ?? id}</a>`;
}
