// Messages that an agent was sent and has not read, with those who could read them sooner.
import { html, useState } from "../vendor/htm-preact.js";
import { usePostOnce } from "../data/api.js";
import { middle } from "../data/format.js";
import { ROOT, hasEnded } from "../data/status.js";
import { waitInWords } from "../data/tasks.js";
import { Card } from "./basics.js";
import { Deliberate } from "./deliberate.js";
import { Form } from "./forms.js";

const MOST_OFFERS = 6;

export function Unread({ run, tasks }) {
  const rows = tasks.flatMap((task) =>
    (task.unread ?? []).map((text, i) => html`<${Message} key="${task.name} ${i} ${text}" run=${run} task=${task} text=${text} />`),
  );
  return rows.length > 0 && html`<${Card} title="Not read yet"><ul class="rows">${rows}</ul><//>`;
}

function Message({ run, task, text }) {
  const postOnce = usePostOnce();
  const [told, setTold] = useState([]);
  const delegated = task.name === ROOT && task.waits_for === "tasks";
  const others = delegated ? run.tasks.filter((each) => each.role && !hasEnded(each.status) && !told.includes(each.name)) : [];
  const fate = hasEnded(task.status)
    ? `${task.name} ended before it read this. It is delivered if the task goes on.`
    : `${task.name} reads this before its next model call. ${waitInWords(task)}`;
  async function send({ to }) {
    await postOnce(`/runs/${run.run_id}/tell`, { text, task: to });
    setTold([...told, to]);
  }
  const offer = ({ name }) => html`<${Deliberate} key=${name} name="to" value=${name}>Tell ${middle(name, 24)} too<//>`;
  return html`<li>
    <p class="plain">${text}</p>
    <p class="muted">${fate}</p>
    ${others.length > 0 && html`<${Form} class="row" send=${send}>${others.slice(0, MOST_OFFERS).map(offer)}<//>`}
  </li>`;
}
