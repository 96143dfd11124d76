// The short lists of the first page.

import { Meter } from "../../components/bars.js";
import { Card } from "../../components/page.js";
import { Empty, Loaded } from "../../components/status.js";
import { LongTable, Table } from "../../components/table.js";
import { Badge, JobLink, When } from "../../components/values.js";
import { address } from "../../lib/address.js";
import { route } from "../../lib/api.js";
import { number } from "../../lib/format.js";
import { useLive } from "../../lib/live.js";
import { html } from "../../lib/ui.js";
import { useViewer } from "../../lib/viewer.js";

const ROWS = 6;
const NEAR_LIMIT = 0.8;
const JOB = { title: "Job", kind: "title", cell: (job) => html`<${JobLink} job=${job} />` };
const OWNER = { title: "Owner", cell: (job) => job.owner };

export function OwnJobs() {
  const { user } = useViewer();
  const jobs = useLive(route(["jobs"], { owner: user, limit: ROWS }));
  const columns = [
    JOB,
    { title: "State", kind: "state", cell: (job) => html`<${Badge} state=${job.state} />` },
    { title: "Submitted", cell: (job) => job.submitted_at && html`<${When} time=${job.submitted_at} />` },
  ];
  const welcome = html`
    <${Empty} title="You have no jobs yet.">
      <span>A job is a command that the cluster runs for you as soon as there is room.</span>
      <a class="button" href=${address(["submit"], { example: "hello" })}>Try a first job</a>
    <//>`;
  return html`
    <${Card} title="Your jobs" aside=${html`<a href=${address(["jobs"], { owner: user })}>All yours</a>`}>
      <${Loaded} from=${jobs}>${(rows) => html`<${Table} label="Your jobs" columns=${columns} rows=${rows} empty=${welcome} />`}<//>
    <//>`;
}

export function Queue({ overview }) {
  const columns = [
    JOB,
    OWNER,
    { title: "Should start", cell: (job) => job.due && html`<${When} time=${job.due} />` },
    { title: "Waits for", kind: "wide", cell: (job) => job.message },
  ];
  const all = overview.waiting_count > 0 && html`<a href=${address(["jobs"], { state: "Queued" })}>All ${number(overview.waiting_count)}</a>`;
  return html`
    <${Card} title="Queue" aside=${all}>
      <${LongTable} label="Queue" columns=${columns} rows=${overview.waiting} step=${10} empty=${html`<${Empty} title="No job is waiting." />`} />
    <//>`;
}

export function Holders({ overview }) {
  const { cores, gpus } = overview.capacity;
  const columns = [
    { title: "User", kind: "title", cell: (user) => html`<a href=${address(["jobs"], { owner: user.name })}>${user.name}</a>` },
    { title: "Cores", kind: "wide", cell: (user) => html`
      <${Meter} used=${user.cores ?? 0} whole=${cores} text="${user.cores ?? 0} of ${cores} cores" />
      ${user.limit_share >= NEAR_LIMIT && html`<span class="small toned warn">Limit: ${user.limit}</span>`}` },
    gpus > 0 && { title: "GPUs", kind: "number", cell: (user) => number(user.gpus ?? 0) },
    { title: "Running", kind: "number", cell: (user) => number(user.running ?? 0) },
    { title: "Waiting", kind: "number", cell: (user) => number(user.waiting ?? 0) },
  ];
  return html`
    <${Card} title="Who holds what">
      <${LongTable} label="Who holds what" columns=${columns} rows=${overview.users} step=${10} empty=${html`<${Empty} title="Nobody holds anything." />`} />
    <//>`;
}

export function Failures({ overview }) {
  if (!overview.failures.length) return null;
  const columns = [JOB, OWNER, { title: "Ended", cell: (job) => html`<${When} time=${job.at} />` }];
  return html`
    <${Card} title="Lately failed or cancelled">
      <${LongTable} label="Lately failed or cancelled" columns=${columns} rows=${overview.failures} step=${4} />
    <//>`;
}
