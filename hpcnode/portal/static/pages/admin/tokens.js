// Tokens, API keys and sessions that still count.

import { Action } from "../../components/action.js";
import { Card } from "../../components/page.js";
import { Empty, Loaded } from "../../components/status.js";
import { LongTable } from "../../components/table.js";
import { Badge, When } from "../../components/values.js";
import { post, route, send } from "../../lib/api.js";
import { useLive } from "../../lib/live.js";
import { html } from "../../lib/ui.js";
import { useViewer } from "../../lib/viewer.js";
import { AddNode, LIFETIME } from "./node-verbs.js";

export function useTokens() {
  return useLive(route(["tokens"]), 10);
}

function Revoke({ token: { id, kind } }) {
  const revoke = () => send("DELETE", route(["tokens", id])).then(() => `Revoked ${id}.`);
  return html`<div class="row"><${Action} label="Revoke" title="Revoke ${kind} ${id}" text="It stops working at once." danger run=${revoke} /></div>`;
}

export function TokenTable({ label, rows, empty, namesUsers }) {
  const { id: ownId } = useViewer();
  const columns = [
    { title: "Id", kind: "title", cell: (token) => html`<code>${token.id}</code> ${token.id === ownId && html`<${Badge} state="this browser" tone="active" />`}` },
    { title: "Kind", kind: "state", cell: (token) => html`<${Badge} state=${token.kind} tone="idle" />` },
    namesUsers && { title: "User", cell: (token) => token.user },
    { title: "Expires", cell: (token) => (token.expires_at ? html`<${When} time=${token.expires_at} exact />` : "never") },
    { title: "Detail", kind: "wide", cell: (token) => token.detail },
    { kind: "verbs", cell: (token) => html`<${Revoke} token=${token} />` },
  ];
  return html`<${LongTable} label=${label} columns=${columns} rows=${rows} keyOf=${(token) => token.id} step=${50} empty=${empty} />`;
}

function LoginToken() {
  async function make({ user, ttl }) {
    const { token } = await post(route(["tokens", "login"]), { user: user.trim(), ttl });
    return { text: `${user} runs this once, on their own machine.`, secret: `hpcnode login ${token}` };
  }
  return html`
    <${Action} label="Make a login token" title="Make a login token" text="It logs a user's command line in, with no password."
      fields=${[{ name: "user", label: "User", required: true }, LIFETIME]} run=${make} />`;
}

export function AllTokens() {
  return html`
    <${Card} title="Tokens, keys and sessions" aside=${html`<div class="row"><${AddNode} /><${LoginToken} /></div>`}>
      <${Loaded} from=${useTokens()}>${(rows) => html`<${TokenTable} label="Tokens" rows=${rows} namesUsers empty=${html`<${Empty} title="There are none." />`} />`}<//>
    <//>`;
}
