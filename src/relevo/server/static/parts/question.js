// An open question or approval, answered in place.
import { html } from "../vendor/htm-preact.js";
import { get } from "../data/api.js";
import { revealed, title } from "../data/format.js";
import { useResource } from "../data/resource.js";
import { runLink } from "../data/route.js";
import { Ago, Some } from "./basics.js";
import { Form, postAndMoveOn } from "./forms.js";

export const Questions = ({ questions, withRun }) => html`
  <${Some} items=${questions} step=${10}>
    ${(some) => some.map((each) => html`<${Question} key=${each.id} question=${each} withRun=${withRun} />`)}
  <//>
`;

function Question({ question, withRun }) {
  const { id, run_id, task, kind, text, options, asked } = question;
  const approval = kind === "approval";
  const choices = approval
    ? [
        ["yes", "Approve"],
        ["no", "Refuse"],
      ]
    : options.map((option) => [option, option]);
  const send = (values) => postAndMoveOn(`/questions/${id}/answer`, values);
  return html`
    <section class="card question ask" aria-label="${approval ? "Approval for" : "Question from"} ${task}">
      <p class="muted">
        <a class="asker" href=${runLink(run_id, { task })}>${task}</a> ${approval ? "needs your approval" : "asks"}
        ${" · "}<${Ago} time=${asked} />${withRun && html`${" · "}<${RunName} id=${run_id} />`}
      </p>
      ${approval ? html`<pre>${revealed(text)}</pre>` : html`<p class="plain asked">${text}</p>`}
      <div class="answers">
        ${
          choices.length > 0 &&
          html`<${Form} class="row" send=${send}>
          ${choices.map(([value, label]) => html`<button name="text" value=${value}>${label}</button>`)}
        <//>`
        }
        <${Form} class="row grow" send=${send}>
          <input name="text" required autocomplete="off" aria-label="Your answer"
            placeholder=${approval ? "Or refuse, and say why" : "Write an answer"} />
          <button class=${approval ? "" : "primary"}>${approval ? "Send" : "Answer"}</button>
        <//>
      </div>
    </section>
  `;
}

const titles = new Map(); // a title never changes, and the result that holds it can be large

function RunName({ id }) {
  const load = async (path) => titles.get(id) ?? titles.set(id, title(await get(path))).get(id);
  const name = useResource(`/runs/${id}`, { settled: () => true, load }).value;
  return html`<a href=${runLink(id)}>${name ?? id}</a>`;
}
