// The boxes that start a run, follow one up, or send it a message.
import { html, useRef } from "../vendor/htm-preact.js";
import { post } from "../data/api.js";
import { clip } from "../data/format.js";
import { useServer } from "../data/resource.js";
import { runLink } from "../data/route.js";
import { ROOT, hasEnded } from "../data/status.js";
import { Field, Form } from "./forms.js";

/** Starts a run and opens it. The same request, sent again after a lost answer, carries the same key. */
function useStart() {
  const last = useRef({});
  return async (path, body) => {
    const request = JSON.stringify([path, body]);
    if (last.current.request !== request)
      last.current = { request, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    const run = await post(path, body, { "Idempotency-Key": last.current.key });
    last.current = {};
    location.hash = runLink(run.run_id);
  };
}

export function NewRun() {
  const start = useStart();
  const server = useServer();
  const send = ({ text, workspace, model, max_cost, max_tokens, check, read_only, unattended }) =>
    start("/sessions", {
      task: text,
      workspace,
      model: model || undefined,
      max_cost: max_cost ? Number(max_cost) : undefined,
      max_tokens: max_tokens ? Number(max_tokens) : undefined,
      check: check ? [check] : undefined,
      read_only: read_only && true,
      unattended: unattended && true,
    });
  return html`
    <${Form} class="card composer new-run" label="New run" send=${send}>
      <h2>New run</h2>
      <textarea name="text" rows="2" required aria-label="What should be done?" placeholder="What should be done?" />
      <button class="primary">Start run</button>
      <details>
        <summary>Options</summary>
        <div class="fields">
          ${
            server?.workspaces.length > 1 &&
            html`<label class="field" key="workspace">
            <span>Workspace</span>
            <select name="workspace">${server.workspaces.map((path) => html`<option>${path}</option>`)}</select>
          </label>`
          }
          <${Field} label="Model" name="model" placeholder=${server?.model ?? "Default"} />
          <${Field} label="Cost limit (USD)" name="max_cost" type="number" min="0" step="any" placeholder=${server?.limits.max_cost ?? "Default"} />
          <${Field} label="Token limit" name="max_tokens" type="number" min="0" placeholder=${server?.limits.max_tokens ?? "Default"} />
          <${Field} label="Check command" name="check" placeholder="None" />
        </div>
        <div class="row">
          <label class="tick"><input type="checkbox" name="read_only" /> Change no files</label>
          <label class="tick"><input type="checkbox" name="unattended" /> Ask me nothing</label>
        </div>
      </details>
    <//>
  `;
}

/** Tells a run, or its `task`, while it goes on, and follows up once it has ended. One box does both, to keep a draft. */
export function Reply({ run, task }) {
  const start = useStart();
  const ended = hasEnded(run.status);
  const label = ended ? "Follow up in this session" : `Send a message to ${task ?? "the root agent"}`;
  const send = ({ text }) =>
    ended
      ? start(`/sessions/${run.session_id}/runs`, { task: text })
      : post(`/runs/${run.run_id}/tell`, { text, task });
  return html`
    <${Form} class="card composer" send=${send} done=${!ended && "Sent. It is read before the next model call."}>
      <textarea name="text" rows="2" required aria-label=${label} placeholder=${label} />
      <button class="primary">${ended ? "Follow up" : `Tell ${clip(task ?? ROOT, 24)}`}</button>
    <//>
  `;
}
