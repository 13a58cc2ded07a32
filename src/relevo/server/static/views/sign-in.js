// Asks for the server's token, which the server then keeps in a cookie that scripts cannot read.
import { html, useEffect } from "../vendor/htm-preact.js";
import { signIn } from "../data/api.js";
import { Field, Form } from "../parts/forms.js";

export function SignIn() {
  useEffect(() => document.getElementById("token").focus(), []);
  return html`
    <main class="sign-in">
      <${Form} class="card" send=${({ token }) => signIn(token.trim())}>
        <img src="/static/icon.svg" alt="" />
        <h1>Sign in to Relevo</h1>
        <p class="muted">Open the link that <code>relevo serve</code> printed, or give the value of <code>RELEVO_TOKEN</code>.</p>
        <${Field} label="Token" id="token" name="token" type="password" required autocomplete="current-password" />
        <button class="primary">Sign in</button>
      <//>
    </main>
  `;
}
