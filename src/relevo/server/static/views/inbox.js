// Every open question and approval, oldest first.
import { html } from "../vendor/htm-preact.js";
import { Empty } from "../parts/basics.js";
import { Questions } from "../parts/question.js";

export const Inbox = ({ questions }) => html`
  <header class="heading">
    <h1>Inbox</h1>
    <p class="muted">An agent that waits for you spends nothing, and goes on when you answer.</p>
  </header>
  <${Questions} questions=${questions ?? []} withRun />
  ${
    questions?.length === 0 &&
    html`<div class="card"><${Empty} title="Nobody is waiting for you">Questions and requests for approval appear here.<//></div>`
  }
`;
