// A button that takes only a click that was aimed at it. A live page moves, and these cannot be taken back.
import { html, useLayoutEffect, useRef, useState } from "../vendor/htm-preact.js";

const STEADY_MS = 500;
const LOOK_MS = 100;
let pointer = null;
let aimed = null; // the button that the pointer went to, unlike one that came to the pointer

addEventListener("pointermove", ({ target, clientX, clientY }) => {
  const button = target.closest?.("button") ?? null;
  if (button !== aimed) aimed = button && !isOver(button, pointer) ? button : null;
  pointer = { x: clientX, y: clientY };
});

function isOver(button, point) {
  const { left, right, top, bottom } = button.getBoundingClientRect();
  return point !== null && point.x > left + 1 && point.x < right - 1 && point.y > top + 1 && point.y < bottom - 1;
}

function placeOf(button) {
  const { left, top } = button.getBoundingClientRect();
  return `${Math.round(left + scrollX)} ${Math.round(top + scrollY)}`;
}

export function Deliberate({ children, ...props }) {
  const button = useRef();
  const seen = useRef({});
  const [steady, setSteady] = useState(false);
  const [doubted, setDoubted] = useState(false);

  function look() {
    const place = placeOf(button.current);
    if (place !== seen.current.place) seen.current = { place, since: performance.now() };
    const rests = performance.now() - seen.current.since >= STEADY_MS;
    setSteady(rests);
    return rests;
  }
  useLayoutEffect(() => void look()); // what draws it again has often moved it
  useLayoutEffect(() => {
    const timer = setInterval(look, LOOK_MS);
    return () => clearInterval(timer);
  }, []);

  function judge(event) {
    if (event.detail === 0) return; // the keyboard's focus does not slip
    const meant = event.detail === 1 && look() && (event.pointerType !== "mouse" || aimed === button.current);
    if (!meant) event.preventDefault();
    if (event.detail === 1) setDoubted(!meant);
    aimed = button.current;
  }
  return html`<button ref=${button} ...${props} aria-disabled=${String(!steady)} onClick=${judge} onBlur=${() => setDoubted(false)}>
    ${children}${doubted && html`<span class="doubt" role="alert">This just moved here. Press again if you mean it.</span>`}
  </button>`;
}
