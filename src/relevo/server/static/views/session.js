// The runs of one conversation, in order, and what they cost together.
import { html } from "../vendor/htm-preact.js";
import { duration, number, spent, title } from "../data/format.js";
import { useResource } from "../data/resource.js";
import { runLink } from "../data/route.js";
import { tasksOf } from "../data/tasks.js";
import { Answer } from "../parts/answer.js";
import { Ago, Loaded, Status, Tile } from "../parts/basics.js";
import { Reply } from "../parts/composer.js";
import { Questions } from "../parts/question.js";
import { SpendTile } from "../parts/spend.js";
import { Unread } from "../parts/unread.js";

export const Session = ({ id }) => html`
  <${Loaded} resource=${useResource(`/sessions/${id}?detail=true`)}>
    ${(session) => html`
      <header class="heading">
        <p class="crumbs"><a href="#/">Runs</a> / Session ${session.session_id}</p>
        <h1>${title(session.runs[0])}</h1>
      </header>
      <section class="tiles" aria-label="Summary">
        <${SpendTile} spend=${session.spend} limits=${session} />
        <${Tile} label="Runs" value=${number(session.runs.length)} />
        <${Tile} label="Worked" value=${duration(session.seconds)} />
      </section>
      ${session.runs.map((run) => html`<${Exchange} key=${run.run_id} run=${run} />`)}
      <${Questions} key="questions" questions=${session.runs.flatMap((run) => run.questions)} />
      <${Reply} key="reply" run=${session.runs.at(-1)} />
      <${Unread} key="unread" run=${session.runs.at(-1)} tasks=${tasksOf(session.runs.at(-1))} />
    `}
  <//>
`;

const Exchange = ({ run }) => html`
  <article class="card">
    <header>
      <h2><a href=${runLink(run.run_id)}>${title(run)}</a></h2>
      <p class="row muted"><${Ago} time=${run.created} /><span>${spent(run.spend)}</span><${Status} status=${run.status} /></p>
    </header>
    ${run.request && run.request !== title(run) && html`<p class="plain muted answer">${run.request}</p>`}
    ${run.answer ? html`<${Answer} run=${run} />` : html`<p class="muted">No answer yet.</p>`}
  </article>
`;
