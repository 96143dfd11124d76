// Who has work, and who is suspended.

import { Action } from "../../components/action.js";
import { Card } from "../../components/page.js";
import { Empty, Loaded } from "../../components/status.js";
import { LongTable } from "../../components/table.js";
import { When } from "../../components/values.js";
import { post, route, send } from "../../lib/api.js";
import { number, plural } from "../../lib/format.js";
import { useLive } from "../../lib/live.js";
import { html } from "../../lib/ui.js";
import { useViewer } from "../../lib/viewer.js";
import { Holders } from "../cluster/lists.js";

function Suspend({ names }) {
  const fields = [
    { name: "user", label: "User", required: true, suggestions: names },
    { name: "reason", label: "Reason", help: "Shown to the user." },
  ];
  const suspend = ({ user, reason }) => send("PUT", route(["suspensions", user.trim()]), { reason }).then(() => `Suspended ${user}.`);
  return html`<${Action} label="Suspend" title="Suspend a user" text="New work is refused, and queued jobs are held. Running jobs go on." danger fields=${fields} run=${suspend} />`;
}

function SignOut({ names }) {
  async function revoke({ user }) {
    const { cancelled } = await post(route(["users", user.trim(), "revoke"]));
    return `Signed ${user} out, and cancelled ${plural(cancelled.length, "job")}.`;
  }
  return html`
    <${Action} label="Sign out" title="Sign a user out everywhere" danger run=${revoke}
      text="This ends their sessions, logins and API keys, and cancels the waiting jobs that came through those."
      fields=${[{ name: "user", label: "User", required: true, suggestions: names }]} />`;
}

function Resume({ user }) {
  const resume = () => send("DELETE", route(["suspensions", user])).then(() => `Resumed ${user}.`);
  return html`<div class="row"><${Action} label="Resume" run=${resume} /></div>`;
}

const COLUMNS = [
  { title: "User", kind: "title", cell: (each) => each.user },
  { title: "Since", cell: (each) => html`<${When} time=${each.suspended_at} exact />` },
  { title: "By", cell: (each) => each.suspended_by },
  { title: "Running", kind: "number", cell: (each) => number(each.running_jobs) },
  { title: "Held", kind: "number", cell: (each) => number(each.queued_jobs) },
  { title: "Reason", kind: "wide", cell: (each) => each.reason },
];

export function Users() {
  const { is_admin: isAdmin } = useViewer();
  const columns = [...COLUMNS, isAdmin && { kind: "verbs", cell: ({ user }) => html`<${Resume} user=${user} />` }];
  const overview = useLive(route(["overview"]), 10);
  const names = overview.data?.users.map((user) => user.name) ?? [];
  return html`
    <${Card} title="Suspended users" aside=${isAdmin && html`<div class="row"><${Suspend} names=${names} /><${SignOut} names=${names} /></div>`}>
      <${Loaded} from=${useLive(route(["suspensions"]), 10)}>${(rows) => html`
        <${LongTable} label="Suspended users" columns=${columns} rows=${rows} keyOf=${(each) => each.user} empty=${html`<${Empty} title="Nobody is suspended." />`} />`}
      <//>
    <//>
    <${Loaded} from=${overview}>${(data) => html`<${Holders} overview=${data} />`}<//>`;
}
