// The boxes that start a run, follow one up, or send it a message.
import { html, useRef } from "../vendor/htm-preact.js";
import { amount, fieldError } from "../data/amounts.js";
import { usePostOnce } from "../data/api.js";
import { middle, money, tokens } from "../data/format.js";
import { useServer } from "../data/resource.js";
import { runLink } from "../data/route.js";
import { ROOT, hasEnded } from "../data/status.js";
import { Deliberate } from "./deliberate.js";
import { Field, Form } from "./forms.js";

const KEPT = {
  read_only: () => "changes no files",
  unattended: () => "asks nothing",
  check: () => "checked",
  review: () => "reviewed",
  max_cost: (usd) => `up to ${money(usd)}`,
  max_tokens: (count) => `up to ${tokens(count)}`,
  branch: (name) => `on ${name}`,
};
const FIELDS = ["max_cost", "max_tokens", "check", "read_only", "unattended"];
const inWords = (name, value) => KEPT[name]?.(value) ?? `${name.replaceAll("_", " ")} ${value}`;
const withNoField = (kept) => Object.keys(kept).filter((name) => !FIELDS.includes(name));
const checkOf = (kept) => kept.check?.join(" && ") ?? "";

function written({ text }) {
  if (!text.trim()) throw fieldError("text", "Write something first.");
  return text;
}

/** Starts a run with the options in `values`, and opens it. What is not sent is kept from the run before. */
function useStart(server, kept = {}) {
  const postOnce = usePostOnce();
  const limit = (values, name) => amount(values, name, { above: 0, most: server?.most[name] });
  return async (path, values) => {
    const run = await postOnce(path, {
      task: written(values),
      workspace: values.workspace,
      model: values.model.trim() || undefined,
      max_cost: limit(values, "max_cost"),
      max_tokens: limit(values, "max_tokens"),
      check: values.check === checkOf(kept) ? undefined : [values.check.trim()].filter(Boolean),
      read_only: Boolean(values.read_only),
      unattended: Boolean(values.unattended),
      lift: withNoField(kept).filter((name) => !values[`keep ${name}`]),
    });
    location.hash = runLink(run.run_id);
  };
}

function Options({ server, kept = {}, workspaces = [] }) {
  const held = Object.entries(kept).map(([name, value]) => inWords(name, value));
  const keep = (name) => html`<label class="tick" key=${name}><input type="checkbox" name="keep ${name}" defaultChecked /> Keep: ${inWords(name, kept[name])}</label>`;
  const limit = (name, label) => html`
    <${Field} label=${label} name=${name} inputmode="decimal" placeholder=${kept[name] ?? server?.limits[name] ?? "Default"} />
  `;
  return html`
    <details>
      <summary>Options${held.length > 0 && `: ${held.join(", ")}`}</summary>
      <div class="fields">
        ${
          workspaces.length > 1 &&
          html`<div class="field" key="workspace"><label>
            <span>Workspace</span>
            <select name="workspace">${workspaces.map((path) => html`<option>${path}</option>`)}</select>
          </label></div>`
        }
        <${Field} label="Model" name="model" placeholder=${server?.model ?? "Default"} />
        ${limit("max_cost", "Cost limit (USD)")} ${limit("max_tokens", "Token limit")}
        <${Field} label="Check command" name="check" placeholder="None" defaultValue=${checkOf(kept)} />
      </div>
      <div class="row">
        <label class="tick"><input type="checkbox" name="read_only" defaultChecked=${kept.read_only} /> Change no files</label>
        <label class="tick"><input type="checkbox" name="unattended" defaultChecked=${kept.unattended} /> Ask me nothing</label>
        ${withNoField(kept).map(keep)}
      </div>
    </details>
  `;
}

export function NewRun() {
  const server = useServer();
  const start = useStart(server);
  return html`
    <${Form} class="card composer new-run" label="New run" draft="new" send=${(values) => start("/sessions", values)}>
      <h2>New run</h2>
      <textarea name="text" rows="2" aria-label="What should be done?" placeholder="What should be done?" />
      <button class="primary">Start run</button>
      <${Options} server=${server} workspaces=${server?.workspaces} />
    <//>
  `;
}

/** Tells a run, or its `task`, while it goes on, and follows up once it has ended. One box does both, to keep a draft. */
export function Reply({ run, task }) {
  const server = useServer();
  const start = useStart(server, run.follow_up);
  const postOnce = usePostOnce();
  const ended = hasEnded(run.status);
  const label = ended ? "Follow up in this session" : `Send a message to ${task ?? "the root agent"}`;
  const writtenFor = useRef(null); // Ctrl+Enter has no label that would show a change of reader

  async function send(values) {
    const meant = writtenFor.current ?? label;
    writtenFor.current = label; // the text stays if its answer is lost, and the work may move on before the next try
    if (meant !== label && !values.pressed)
      throw new Error(`The work moved on while you wrote. Send it again to: ${label.toLowerCase()}.`);
    if (ended) await start(`/sessions/${run.session_id}/runs`, values);
    else await postOnce(`/runs/${run.run_id}/tell`, { text: written(values), task });
    writtenFor.current = null;
  }
  const noteReader = ({ target }) => (writtenFor.current = target.value ? (writtenFor.current ?? label) : null);
  return html`
    <${Form} class="card composer" draft=${run.session_id} send=${send}>
      <textarea name="text" rows="2" aria-label=${label} placeholder=${label} onInput=${noteReader} />
      <${Deliberate} key=${label} class="primary" name="pressed" value="yes">${ended ? "Follow up" : `Tell ${middle(task ?? ROOT, 24)}`}<//>
      ${ended && html`<${Options} key=${run.run_id} server=${server} kept=${run.follow_up} />`}
    <//>
  `;
}
