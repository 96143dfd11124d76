// Starts the portal, and keeps someone signed in.

import { Failure, Loading } from "./components/status.js";
import { Toasts } from "./components/toasts.js";
import { Frame } from "./frame.js";
import { currentAddress } from "./lib/address.js";
import { get, keepCsrfToken, post, route } from "./lib/api.js";
import { changed, signedOut, useSignal } from "./lib/signals.js";
import { applyTheme } from "./lib/theme.js";
import { html, render, useEffect, useState } from "./lib/ui.js";
import { SignIn } from "./pages/sign-in.js";

const SESSION = route(["session"]);
const RETRY_MILLISECONDS = 3000;

/** A one-time link ends at an address that says how it went. That is not left in the history. */
function takeLinkOutcome() {
  const [first, second] = currentAddress().path;
  if (first === "signed-in" || first === "sign-in") history.replaceState(null, "", "#/");
  return { token: first === "signed-in" && second, isSpent: first === "sign-in" && second === "spent" };
}

/** Null if the user has to give a password. */
async function findSession() {
  const unlessRefused = (error) => {
    if (error.status < 400 || error.status >= 500) throw error;
    return null;
  };
  const session = await get(SESSION).catch(unlessRefused);
  if (session && !session.read_only) return session;
  const vouchedFor = await post(SESSION).catch(unlessRefused); // by a trusted proxy
  if (vouchedFor) keepCsrfToken(vouchedFor.csrf);
  return vouchedFor;
}

function App({ isLinkSpent }) {
  const [{ session, isOut, error }, setState] = useState({});

  function enter(found) {
    setState((old) => ({ session: found ?? old.session, isOut: !found }));
    if (found) changed.send();
  }

  const start = () => findSession().then(enter, (failure) => setState({ error: failure }));
  useEffect(() => void start(), []);
  useEffect(() => {
    const timer = error && setTimeout(start, RETRY_MILLISECONDS);
    return () => clearTimeout(timer);
  }, [error]);
  useSignal(signedOut, () => setState((old) => ({ ...old, isOut: Boolean(old.session) || old.isOut })));
  useEffect(() => {
    if (isOut && session) findSession().then(enter, () => {});
  }, [isOut]);

  if (error) {
    return html`<main><${Failure} error=${error}><span>This page keeps trying.</span><//></main>`;
  }
  return html`
    ${isOut && html`<${SignIn} formerUser=${session?.user} isLinkSpent=${isLinkSpent} onSignedIn=${enter} />`}
    ${session && !isOut && html`<${Frame} key=${session.user} session=${session} />`}
    ${!session && !isOut && html`<${Loading} />`}
    <${Toasts} />`;
}

const link = takeLinkOutcome();
if (link.token) keepCsrfToken(link.token);
// A link that is opened in a tab which shows the portal changes only what follows the #.
addEventListener("hashchange", () => /^#\/sign(ed)?-in/.test(location.hash) && location.reload());
applyTheme();
render(html`<${App} isLinkSpent=${link.isSpent} />`, document.getElementById("app"));
