// Finding jobs, and changing several at once.

import { Progress } from "../components/bars.js";
import { Chips, Filter } from "../components/fields.js";
import { Card, Heading } from "../components/page.js";
import { Pager, usePage } from "../components/paged.js";
import { Empty, Loaded } from "../components/status.js";
import { Table, usePicks } from "../components/table.js";
import { Badge, JobLink, When } from "../components/values.js";
import { changeQuery } from "../lib/address.js";
import { duration, elapsed, sum } from "../lib/format.js";
import { useSettled } from "../lib/live.js";
import { html } from "../lib/ui.js";
import { useViewer } from "../lib/viewer.js";
import { JobVerbs } from "./job/verbs.js";

const PAGE_ROWS = 50;
const STATES = [["", "All"], ["Running", "Running"], ["Queued", "Queued"], ["Finished", "Finished"], ["Failed", "Failed"], ["Cancelled", "Cancelled"], ["Not_Submitted", "Not submitted"]];
const SINCE = [["", "Any time"], ["1h", "Last hour"], ["1d", "Last day"], ["7d", "Last week"]];

function detailOf(job) {
  if (job.state !== "Queued" && sum(Object.values(job.counts)) > 1) return html`<${Progress} counts=${job.counts} />`;
  return job.state !== "Finished" && job.message && html`<span class="small quiet clipped">${job.message}</span>`;
}

const COLUMNS = [
  { title: "Job", kind: "title", cell: (job) => html`<${JobLink} job=${job} />` },
  { title: "State", kind: "state", cell: (job) => html`<${Badge} state=${job.state} />` },
  { title: "Owner", cell: (job) => job.owner },
  { title: "Cores", kind: "number", cell: (job) => job.cores || null },
  { title: "Time", kind: "number", cell: (job) => job.started_at && duration(elapsed(job)) },
  { title: "Submitted", cell: (job) => job.submitted_at && html`<${When} time=${job.submitted_at} />` },
  { title: "Progress", kind: "wide", cell: detailOf },
];

/** Numbers are ids, and anything else is how a name starts. Quotes make digits a name. */
function searchFilters(text) {
  const ids = /^\d{1,15}([\s,]+\d{1,15})*$/.test(text) ? text.replace(/[\s,]+/g, ",") : "";
  return { id: ids, name_prefix: ids ? "" : text.replace(/^"(.*?)"?$/, "$1") };
}

export function JobsPage({ query }) {
  const { user } = useViewer();
  const { search = "", owner = "", project = "", state = "", since = "" } = query;
  const picks = usePicks((job) => job.id);
  const typed = { search: useSettled(search.trim()), owner: useSettled(owner.trim()), project: useSettled(project.trim()) };
  const filters = { ...searchFilters(typed.search), owner: typed.owner, project: typed.project, state, since, limit: PAGE_ROWS };
  const page = usePage(["jobs"], filters, query.page);
  const filter = (key) => (value) => changeQuery({ [key]: value, page: "" });
  const picked = picks.among(page.data?.rows ?? []);
  const empty = Object.keys(query).length
    ? html`<${Empty} title="No job matches."><a href="#/jobs">Show all jobs</a><//>`
    : html`<${Empty} title="There are no jobs yet."><a href="#/submit">Submit the first</a><//>`;
  return html`
    <${Heading} title="Jobs">
      <${Chips} label="Whose" options=${[["", "Everyone's"], [user, "Mine"]]} value=${owner} onChange=${filter("owner")} />
    <//>
    <${Card}>
      <div class="filters" role="search">
        <${Filter} type="search" label="Id, or the start of a name" value=${search} onChange=${filter("search")} />
        <${Filter} label="Owner" value=${owner} onChange=${filter("owner")} />
        <${Filter} label="Project" value=${project} onChange=${filter("project")} />
        <${Filter} label="Active since" options=${SINCE} value=${since} onChange=${filter("since")} />
      </div>
      <${Chips} label="State" options=${STATES} value=${state} onChange=${filter("state")} />
      <${Loaded} from=${page} keep>${({ rows, next }) => html`
        <${Table} label="Jobs" columns=${COLUMNS} rows=${rows} keyOf=${(job) => job.id} picks=${picks} empty=${empty} />
        <${Pager} next=${next} first="Newest" later="Older" />`}
      <//>
    <//>
    ${picked.length > 0 && html`
      <div class="card picked" role="group" aria-label="Selected jobs">
        <strong>${picked.length} selected</strong>
        <${JobVerbs} jobs=${picked} />
        <button onClick=${picks.clear}>Select none</button>
      </div>`}`;
}
