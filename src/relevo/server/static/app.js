// The frame around every view: navigation, the connection's state and signing in.
import { html, render, useEffect, useRef, useState } from "./vendor/htm-preact.js";
import { signIn, signOut, useConnection } from "./data/api.js";
import { usePlace } from "./data/place.js";
import { useResource } from "./data/resource.js";
import { useRoute } from "./data/route.js";
import { Empty } from "./parts/basics.js";
import { Home } from "./views/home.js";
import { Inbox } from "./views/inbox.js";
import { Run } from "./views/run.js";
import { Session } from "./views/session.js";
import { SignIn } from "./views/sign-in.js";
import { Spending } from "./views/spending.js";
import { Workers } from "./views/workers.js";

const TROUBLE = {
  slow: "The server is slow to answer, so this page may be out of date. Waiting…",
  offline: "Offline: the server is not answering, so this page may be out of date. Reconnecting…",
};

function App() {
  const route = useRoute();
  const connection = useConnection();
  const questions = useResource("/questions").value;
  const waiting = questions?.length ?? 0;
  const main = useRef();
  const signedOut = connection === "signed-out";
  const opened = useRef(false);
  const [left, setLeft] = useState(false);
  const page = [route.view, route.id, route.task].join(" ");
  const leave = () => {
    signOut();
    setLeft(true);
  };
  usePlace(route.hash, page);

  useEffect(() => {
    document.title = waiting ? `(${waiting}) Relevo` : "Relevo";
  }, [waiting]);
  useEffect(() => {
    if (opened.current && !main.current.querySelector("form:focus-within")) main.current.focus({ preventScroll: true });
    opened.current = true;
  }, [page]);
  useEffect(() => setLeft(left && signedOut), [signedOut]);

  const here = (...views) => (views.includes(route.view) ? "page" : null);
  // The views stay mounted behind the sign-in form, so that nothing typed is lost, unless the person signed out.
  return html`
    ${signedOut && html`<${SignIn} left=${left} />`}
    <div key="frame" hidden=${signedOut}>
      <button class="skip" onClick=${() => main.current.focus()}>Skip to content</button>
      <header class="top">
        <div class="top-inner">
          <a class="brand" href="#/" aria-label="Relevo"><img src="/static/icon.svg" alt="" /><span>Relevo</span></a>
          <nav aria-label="Main">
            <a href="#/" aria-current=${here("", "runs", "sessions")}>Runs</a>
            <a href="#/inbox" aria-current=${here("inbox")}>
              Inbox ${waiting > 0 && html`<span class="count">${waiting}</span>`}
            </a>
            <a href="#/spend" aria-current=${here("spend")}>Spend</a>
            <a href="#/workers" aria-current=${here("workers")}>Workers</a>
          </nav>
        </div>
        <div role="status">${TROUBLE[connection] && html`<p class="offline">${TROUBLE[connection]}</p>`}</div>
      </header>
      <main ref=${main} tabindex="-1">${!left && html`<${View} route=${route} questions=${questions} />`}</main>
      <footer><button class="quiet" onClick=${leave}>Sign out</button></footer>
    </div>
  `;
}

function View({ route, questions }) {
  if (route.view === "") return html`<${Home} query=${route.query} questions=${questions ?? []} />`;
  if (route.view === "inbox") return html`<${Inbox} questions=${questions} />`;
  if (route.view === "spend") return html`<${Spending} query=${route.query} />`;
  if (route.view === "workers") return html`<${Workers} />`;
  if (route.view === "runs" && route.id) return html`<${Run} key=${route.id} route=${route} />`;
  if (route.view === "sessions" && route.id) return html`<${Session} key=${route.id} id=${route.id} />`;
  return html`<${Empty} title="There is no such page"><a href="#/">See the runs</a><//>`;
}

const linked = new URLSearchParams(location.search).get("token");
if (linked !== null) {
  history.replaceState(null, "", `/${location.hash}`);
  await signIn(linked).catch(() => {}); // the form then asks for the right one
}
render(html`<${App} />`, document.getElementById("app"));
