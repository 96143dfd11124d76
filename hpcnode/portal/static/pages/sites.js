// Linked sites: their free room, and the jobs that have gone there or come from there.

import { Action } from "../components/action.js";
import { Meter } from "../components/bars.js";
import { Card, Heading } from "../components/page.js";
import { Empty, Loaded } from "../components/status.js";
import { LongTable, Table } from "../components/table.js";
import { Badge, JobLink } from "../components/values.js";
import { post, route, send } from "../lib/api.js";
import { number, some } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { html } from "../lib/ui.js";
import { useViewer } from "../lib/viewer.js";
import { LIFETIME } from "./admin/node-verbs.js";

const SITE_COLUMNS = [
  { title: "Site", kind: "title", cell: (site) => site.name },
  { title: "State", kind: "state", cell: (site) => html`<${Badge} state=${site.state} />` },
  { title: "Cores free", cell: (site) => html`<${Meter} tone="good" used=${site.cores_free} whole=${site.cores} />` },
  { title: "Waiting there", kind: "number", cell: (site) => number(site.jobs_waiting) },
  { title: "Ours there", kind: "number", cell: (site) => number(site.jobs_sent) },
  { title: "Theirs here", kind: "number", cell: (site) => number(site.jobs_received) },
  { title: "Offers", cell: (site) => some([...site.systems, ...site.apps], 5) },
  { title: "Note", kind: "wide", cell: (site) => site.message },
];

const JOB_COLUMNS = [
  { title: "Job", kind: "title", cell: ({ job }) => html`<${JobLink} job=${job} />` },
  { title: "State", kind: "state", cell: ({ job }) => html`<${Badge} state=${job.state} />` },
  { title: "Owner", cell: ({ job }) => job.owner },
  { title: "Way", cell: ({ site, direction }) => ({ sent: `sent to ${site}`, received: `from ${site}`, local: "local" })[direction] },
  { title: "Accounts", cell: ({ accounts }) => some(accounts, 3) },
];

function Unlink({ site }) {
  const unlink = ({ force }) => send("DELETE", route(["sites", site.name], { force })).then(() => `Unlinked ${site.name}.`);
  const fields = [{ name: "force", type: "checkbox", label: "Even if it has jobs", help: "Ours there fail, and its own here are cancelled.", whole: true }];
  return html`<div class="row"><${Action} label="Unlink" title="Unlink ${site.name}" danger fields=${fields} run=${unlink} /></div>`;
}

function Linking() {
  async function invite({ ttl }) {
    const { token } = await post(route(["tokens", "site"]), { ttl });
    return { text: "Give this token to the other site's administrator.", secret: token };
  }
  const link = ({ token }) => post(route(["sites"]), { token: token.trim() }).then((site) => `Linked with ${site.name}.`);
  return html`
    <div class="row">
      <${Action} label="Invite a site" title="Invite a site" text="The other site must be able to reach this head." fields=${[LIFETIME]} run=${invite} />
      <${Action} label="Link with a site" title="Link with a site" run=${link}
        fields=${[{ name: "token", type: "lines", label: "The token that it made", required: true, whole: true }]} />
    </div>`;
}

export function Sites() {
  const { is_admin: isAdmin } = useViewer();
  const sites = useLive(route(["sites"]), 10);
  const jobs = useLive(route(["sites", "jobs"]), 10);
  const columns = [...SITE_COLUMNS, isAdmin && { kind: "verbs", cell: (site) => html`<${Unlink} site=${site} />` }];
  const empty = html`<${Empty} title="No other site is linked.">Linked clusters run each other's jobs when they have room.<//>`;
  return html`
    <${Card} title="Linked sites" aside=${isAdmin && html`<${Linking} />`}>
      <${Loaded} from=${sites}>${(rows) => html`<${Table} label="Sites" columns=${columns} rows=${rows} keyOf=${(site) => site.name} empty=${empty} />`}<//>
    <//>
    ${(sites.data?.length > 0 || jobs.data?.length > 0) && html`
      <${Card} title="Jobs away and guests">
        <${Loaded} from=${jobs}>${(rows) => html`
          <${LongTable} label="Jobs away and guests" columns=${JOB_COLUMNS} rows=${rows} step=${50}
            empty=${html`<${Empty} title="No job is away.">To send one, fill in “Site” under “More terms”.<//>`} />`}
        <//>
      <//>`}`;
}

export function SitesPage() {
  return html`<${Heading} title="Sites" /><${Sites} />`;
}
