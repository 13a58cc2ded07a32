// The frame around every view: navigation, the connection's state and signing in.
import { html, render, useEffect, useRef } from "./vendor/htm-preact.js";
import { post, signIn, useConnection } from "./data/api.js";
import { useResource } from "./data/resource.js";
import { useRoute } from "./data/route.js";
import { Empty } from "./parts/basics.js";
import { Home } from "./views/home.js";
import { Inbox } from "./views/inbox.js";
import { Run } from "./views/run.js";
import { Session } from "./views/session.js";
import { SignIn } from "./views/sign-in.js";
import { Workers } from "./views/workers.js";

function App() {
  const route = useRoute();
  const connection = useConnection();
  const questions = useResource("/questions").value;
  const waiting = questions?.length ?? 0;
  const main = useRef();
  const signedOut = connection === "signed-out";
  const opened = useRef(false);

  useEffect(() => {
    document.title = waiting ? `(${waiting}) Relevo` : "Relevo";
  }, [waiting]);
  useEffect(() => {
    if (opened.current && !main.current.querySelector("form:focus-within")) main.current.focus({ preventScroll: true });
    opened.current = true;
    scrollTo(0, 0);
  }, [route.view, route.id, route.task]);

  const here = (...views) => (views.includes(route.view) ? "page" : null);
  // The views stay mounted behind the sign-in form, so that nothing typed is lost.
  return html`
    ${signedOut && html`<${SignIn} />`}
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
            <a href="#/workers" aria-current=${here("workers")}>Workers</a>
          </nav>
          <button class="quiet" onClick=${signOut}>Sign out</button>
        </div>
        <div role="status">
          ${
            connection === "offline" &&
            html`<p class="offline">Offline: the server is not answering, so this page may be out of date. Reconnecting…</p>`
          }
        </div>
      </header>
      <main ref=${main} tabindex="-1"><${View} route=${route} questions=${questions} /></main>
    </div>
  `;
}

function View({ route, questions }) {
  if (route.view === "") return html`<${Home} filter=${route.query.get("show")} questions=${questions ?? []} />`;
  if (route.view === "inbox") return html`<${Inbox} questions=${questions} />`;
  if (route.view === "workers") return html`<${Workers} />`;
  if (route.view === "runs" && route.id) return html`<${Run} key=${route.id} route=${route} />`;
  if (route.view === "sessions" && route.id) return html`<${Session} key=${route.id} id=${route.id} />`;
  return html`<${Empty} title="There is no such page"><a href="#/">See the runs</a><//>`;
}

async function signOut() {
  await post("/logout");
  location.reload();
}

const linked = new URLSearchParams(location.search).get("token");
if (linked !== null) {
  history.replaceState(null, "", `/${location.hash}`);
  await signIn(linked).catch(() => {}); // the form then asks for the right one
}
render(html`<${App} />`, document.getElementById("app"));
