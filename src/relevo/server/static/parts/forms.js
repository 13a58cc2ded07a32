// Forms and buttons that call the server. Fields hold their own values, so no update can wipe what is being typed.
import { html, useRef, useState } from "../vendor/htm-preact.js";
import { post } from "../data/api.js";

/** Calls `send(values)` once at a time, and shows its refusal. A success clears the fields and shows `done`. */
export function Form({ send, label, done, class: kind = "", children }) {
  const [state, setState] = useState({});
  const busy = useRef(false);

  async function submit(event) {
    event.preventDefault();
    if (busy.current) return;
    const form = event.currentTarget;
    const values = Object.fromEntries(new FormData(form, event.submitter));
    busy.current = true;
    setState({});
    try {
      await send(values);
      if (form.elements.text?.value === values.text) form.reset();
      setState({ sent: true });
    } catch (error) {
      setState({ error });
    } finally {
      busy.current = false;
    }
  }

  const sendOnControlEnter = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.currentTarget.requestSubmit();
  };
  return html`
    <form class=${kind} aria-label=${label} onSubmit=${submit} onKeyDown=${sendOnControlEnter}>
      ${children}
      <p class="refusal" role="alert">${state.error?.message}</p>
      <p class="done" role="status">${state.sent && done}</p>
    </form>
  `;
}

/** A button that posts `body` to `path`. With `warning`, it asks first. */
export function Action({ path, body, warning, label, children }) {
  const send = async () => {
    if (!warning || confirm(warning)) await postAndMoveOn(path, body);
  };
  return html`<${Form} class="action" send=${send}><button aria-label=${label}>${children}</button><//>`;
}

/** Posts from a control that is about to vanish, and hands its focus to the page. */
export async function postAndMoveOn(path, body) {
  const control = document.activeElement;
  await post(path, body);
  if (document.activeElement === control) document.querySelector("main").focus({ preventScroll: true });
}

export const Field = ({ label, ...input }) =>
  html`<label class="field"><span>${label}</span><input ...${input} /></label>`;
