// Signing in with a password.

import { useWork } from "../components/action.js";
import { Field } from "../components/fields.js";
import { Heading } from "../components/page.js";
import { Failure, Notice } from "../components/status.js";
import { keepCsrfToken, post, route } from "../lib/api.js";
import { html, useEffect, useRef, useState } from "../lib/ui.js";

export function SignIn({ formerUser, isLinkSpent, onSignedIn }) {
  const [user, setUser] = useState(formerUser ?? "");
  const [password, setPassword] = useState("");
  const form = useRef();
  const work = useWork();
  useEffect(() => form.current.elements[formerUser ? "password" : "user"].focus(), []);

  function signIn(event) {
    event.preventDefault();
    work.start(async () => {
      const session = await post(route(["session"]), { user: user.trim(), password });
      keepCsrfToken(session.csrf);
      onSignedIn(session);
    });
  }

  return html`
    <main class="sign-in">
      <form class="card" ref=${form} onSubmit=${signIn}>
        <img src="/static/icon.svg" width="36" height="36" alt="" />
        <${Heading} title="Sign in" />
        ${formerUser && html`<${Notice}>Your session has ended. What you typed is kept.<//>`}
        ${isLinkSpent && !formerUser && html`<${Notice} tone="warn">That link has been used, or has expired.<//>`}
        <${Field} label="User name" name="user" autocomplete="username" required value=${user} onChange=${setUser} />
        <${Field} label="Password" name="password" type="password" autocomplete="current-password" required
          help="That of your account on the cluster." value=${password} onChange=${setPassword} />
        <${Failure} error=${work.error} />
        <button class="primary" aria-busy=${work.isBusy}>${work.isBusy ? "Signing in…" : "Sign in"}</button>
        <p class="quiet small">No password? Run <code>hpcnode portal link</code> on the cluster, and open what it prints.</p>
      </form>
    </main>`;
}
