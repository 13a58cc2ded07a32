// Forms and buttons that call the server. Fields hold their own values, so no update can wipe what is being typed.
import { createContext, html, useContext, useLayoutEffect, useRef, useState } from "../vendor/htm-preact.js";
import { post } from "../data/api.js";
import { Deliberate } from "./deliberate.js";

const Mistake = createContext();

/**
 * Calls `send(values)` once at a time, and shows its refusal, by the field if it names one.
 * The field `text` is cleared by a success, and until then is kept under the name `draft`.
 */
export function Form({ send, label, draft, class: kind = "", children }) {
  const [state, setState] = useState({});
  const busy = useRef(false);
  const element = useRef();
  const keepDraft = (form) => draft && sessionStorage.setItem(`draft ${draft}`, form.elements.text.value);
  useLayoutEffect(() => {
    if (draft) element.current.elements.text.value = sessionStorage.getItem(`draft ${draft}`) ?? "";
  }, [draft]);

  async function submit(event) {
    event.preventDefault();
    if (busy.current) return;
    const form = event.currentTarget;
    const values = Object.fromEntries(new FormData(form, event.submitter));
    busy.current = true;
    setState({ busy: true });
    try {
      await send(values);
      if (draft && form.elements.text.value === values.text) form.elements.text.value = "";
      keepDraft(form);
      setState({});
    } catch (error) {
      const field = error.field && form.elements[error.field];
      field?.closest("details")?.setAttribute("open", "");
      field?.focus();
      setState({ error, byField: Boolean(field?.closest(".field")) });
    } finally {
      busy.current = false;
    }
  }

  function onKeyDown({ key, ctrlKey, metaKey, repeat, target, currentTarget }) {
    if (key === "Enter" && (ctrlKey || metaKey) && !repeat && target.matches("textarea")) currentTarget.requestSubmit();
  }
  return html`
    <form ref=${element} class=${kind} aria-label=${label} aria-busy=${String(Boolean(state.busy))} noValidate
      onSubmit=${submit} onKeyDown=${onKeyDown} onInput=${(event) => keepDraft(event.currentTarget)}>
      <${Mistake.Provider} value=${state.error}>${children}<//>
      <p class="refusal" role="alert">${!state.byField && state.error?.message}</p>
    </form>
  `;
}

/** A button that posts `body` to `path`, and gives the answer to `then`. With `warning`, it asks first. */
export function Action({ path, body, warning, label, then, primary, children }) {
  async function send() {
    if (warning && !confirm(warning)) return;
    const answer = await postAndMoveOn(path, body);
    then?.(answer);
  }
  return html`<${Form} class="action" send=${send}>
    <${Deliberate} aria-label=${label} class=${primary ? "primary" : ""}>${children}<//>
  <//>`;
}

/** Posts from a control that is about to vanish, and hands its focus to the page. */
export async function postAndMoveOn(path, body) {
  const control = document.activeElement;
  const answer = await post(path, body);
  if (document.activeElement === control) document.querySelector("main").focus({ preventScroll: true });
  return answer;
}

export function Field({ label, ...input }) {
  const mistake = useContext(Mistake);
  const wrong = mistake?.field === input.name;
  return html`<div class="field">
    <label><span>${label}</span><input autocomplete="off" aria-invalid=${String(wrong)} ...${input} /></label>
    ${wrong && html`<p class="refusal" role="alert">${mistake.message}</p>`}
  </div>`;
}
