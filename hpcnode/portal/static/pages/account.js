// One's own sessions, API keys and choice of colours.

import { Action } from "../components/action.js";
import { Chips } from "../components/fields.js";
import { Card, Heading } from "../components/page.js";
import { Empty, Loaded } from "../components/status.js";
import { post, route, send } from "../lib/api.js";
import { discardAllDrafts } from "../lib/drafts.js";
import { applyTheme, chosenTheme } from "../lib/theme.js";
import { html, useState } from "../lib/ui.js";
import { useViewer } from "../lib/viewer.js";
import { TokenTable, useTokens } from "./admin/tokens.js";

const THEMES = [["system", "As the system"], ["light", "Light"], ["dark", "Dark"]];
const KEY_FIELDS = [
  { name: "ttl", label: "Good for", initial: "90d", required: true, help: "Such as 12h or 90d." },
  { name: "read_only", type: "checkbox", initial: false, label: "It may only read" },
];

async function signOut() {
  await send("DELETE", route(["session"]));
  discardAllDrafts();
  history.replaceState(null, "", "/");
  location.reload();
  return "Signed out.";
}

async function makeKey(values) {
  const { key } = await post(route(["keys"]), values);
  return { text: "Whoever has this key acts as you.", secret: key };
}

export function AccountPage() {
  const viewer = useViewer();
  const tokens = useTokens();
  const [theme, setTheme] = useState(chosenTheme);
  const own = (rows, areKeys) => rows.filter((token) => token.user === viewer.user && token.kind !== "portal" && (token.kind === "apikey") === areKeys);
  const rights = viewer.is_admin ? "administrator" : viewer.is_operator && "operator";

  function choose(name) {
    applyTheme(name);
    setTheme(name);
  }

  return html`
    <${Heading} title=${viewer.user} beside=${html`<span class="quiet">${rights}</span>`}><${Action} label="Sign out" run=${signOut} /><//>
    <${Card} title="API keys" aside=${html`<${Action} label="Make a key" title="Make an API key" fields=${KEY_FIELDS} run=${makeKey} />`}>
      <${Loaded} from=${tokens}>${(rows) => html`
        <${TokenTable} label="API keys" rows=${own(rows, true)} empty=${html`<${Empty} title="You have no keys.">A key lets your own programs do what this portal does.<//>`} />`}
      <//>
      <p class="small quiet">
        Send one as <code>Authorization: Bearer KEY</code>. The routes are in <a href=${route(["openapi.json"])}>openapi.json</a>.
      </p>
    <//>
    <${Card} title="Sessions and logins">
      <${Loaded} from=${tokens}>${(rows) => html`<${TokenTable} label="Sessions and logins" rows=${own(rows, false)} empty=${html`<${Empty} title="There are none." />`} />`}<//>
    <//>
    <${Card} title="Colours"><${Chips} label="Colours" options=${THEMES} value=${theme} onChange=${choose} /><//>`;
}
