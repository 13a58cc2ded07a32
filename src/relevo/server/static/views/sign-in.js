// Asks for the server's token, which the server then keeps in a cookie that scripts cannot read.
import { html, useEffect } from "../vendor/htm-preact.js";
import { fieldError } from "../data/amounts.js";
import { signIn } from "../data/api.js";
import { Field, Form } from "../parts/forms.js";

const send = ({ token }) =>
  signIn(token.trim()).catch((error) => {
    throw error.status === 401 ? fieldError("token", "That is not this server's token. Copy it again.") : error;
  });

export function SignIn({ left }) {
  useEffect(() => document.getElementById("token").focus(), []);
  return html`
    <main class="sign-in">
      <${Form} class="card" send=${send}>
        <img src="/static/icon.svg" alt="" />
        <h1>Sign in to Relevo</h1>
        ${left && html`<p role="status">You are signed out in this browser.</p>`}
        <p class="muted">Open the link that <code>relevo serve</code> printed, or give the value of <code>RELEVO_TOKEN</code>.</p>
        <${Field} label="Token" id="token" name="token" type="password" autocomplete="current-password" />
        <button class="primary">Sign in</button>
      <//>
    </main>
  `;
}
