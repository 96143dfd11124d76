// One job: its state, its verbs, and a tab for each side of it.

import { Heading, Tabs } from "../../components/page.js";
import { Empty, Loaded } from "../../components/status.js";
import { Badge } from "../../components/values.js";
import { address } from "../../lib/address.js";
import { route } from "../../lib/api.js";
import { OFTEN, SELDOM, useLive } from "../../lib/live.js";
import { html, useRef } from "../../lib/ui.js";
import { useViewer } from "../../lib/viewer.js";
import { OpenButton } from "../interactive/opening.js";
import { Changes } from "./changes.js";
import { ConnectTab } from "./connect.js";
import { FilesTab } from "./files.js";
import { GraphTab } from "./graph.js";
import { OutputTab } from "./output.js";
import { ResultsTab } from "./results.js";
import { SummaryTab } from "./summary.js";
import { TasksTab } from "./tasks.js";
import { UseTab } from "./use.js";
import { erasedSecrets, JobVerbs } from "./verbs.js";

// Each gets the `job`, its `given` terms, and the `path` and `query` of the address.
// Only the owner and administrators may read what is not `isPublic`.
const TABS = [
  { name: "", title: "Summary", view: SummaryTab, isPublic: true },
  { name: "output", title: "Output", view: OutputTab },
  { name: "tasks", title: "Tasks", view: TasksTab, isPublic: true },
  { name: "use", title: "Use", view: UseTab },
  { name: "results", title: "Results", view: ResultsTab },
  { name: "graph", title: "Graph", view: GraphTab },
  { name: "files", title: "Files", view: FilesTab },
  { name: "connect", title: "Connect", view: ConnectTab },
];

/** A job that is requeued may end again between two answers, so its state does not tell. */
function useRunCount({ ended_at: endedAt }) {
  const { current: runs } = useRef({ count: 1, endedAt });
  if (runs.endedAt && runs.endedAt !== endedAt) runs.count += 1;
  runs.endedAt = endedAt;
  return runs.count;
}

function Job({ job, path: [tabName = "", ...path], query }) {
  const mayRead = useViewer().mayRead(job);
  const given = useLive(mayRead ? route(["jobs", job.id, "terms"], { tasks: "false" }) : null, SELDOM).data;
  const run = useRunCount(job);
  const tabs = TABS.filter((tab) => mayRead || tab.isPublic);
  const tab = tabs.find((each) => each.name === tabName);
  return html`
    <${Heading} title=${`Job ${job.id}${job.name ? `: ${job.name}` : ""}`} beside=${html`<${Badge} state=${job.state} />`}>
      <${OpenButton} job=${job} given=${given} />
      <${Changes} job=${job} given=${given} />
      <${JobVerbs} jobs=${[job]} secretNames=${erasedSecrets(job, given)} />
    <//>
    <${Tabs} label="Parts of the job" tabs=${tabs} current=${tab} href=${({ name }) => address(["jobs", job.id, name].filter(Boolean))} />
    ${tab
      ? html`<${tab.view} key=${run} job=${job} given=${given} path=${path} query=${query} />`
      : html`<${Empty} title=${mayRead ? "A job has no such part." : `Only ${job.owner} and administrators may see this.`} />`}`;
}

export function JobPage({ path: [id, ...path], query }) {
  const job = useLive(route(["jobs", id]), OFTEN);
  return html`
    ${!job.data && html`<${Heading} title="Job ${id}"><a href="#/jobs">All jobs</a><//>`}
    <${Loaded} from=${job}>${(data) => html`<${Job} job=${data} path=${path} query=${query} />`}<//>`;
}
