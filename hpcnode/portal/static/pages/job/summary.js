// Where a job stands: why it waits, how far it is, and what went wrong.

import { Action } from "../../components/action.js";
import { Meter, Progress } from "../../components/bars.js";
import { Card, Facts } from "../../components/page.js";
import { Loaded, Notice } from "../../components/status.js";
import { Links, toneOf, When } from "../../components/values.js";
import { address } from "../../lib/address.js";
import { route } from "../../lib/api.js";
import { duration, elapsed, moment, plural, relative, size, sum, words } from "../../lib/format.js";
import { SELDOM } from "../../lib/live.js";
import { html } from "../../lib/ui.js";
import { useViewer } from "../../lib/viewer.js";
import { useAbout } from "./follow.js";
import { Output } from "./output.js";
import { erasedSecrets, REQUEUE } from "./verbs.js";

const MOST_GROUPS = 10;

function Waiting({ job }) {
  const why = useAbout(job, ["why"], { every: 5 }).data;
  const start = why?.expected_start;
  return html`
    <${Notice} tone="warn">
      <strong>Why it waits</strong>
      <span>${why?.message ?? job.message}</span>
      <span class="small quiet">
        ${job.queue_position && `Number ${job.queue_position} in the queue.`} ${start && `It should start by ${moment(start)}.`}
      </span>
    <//>`;
}

function FailureGroup({ job, group, secretNames }) {
  const how = words(group.cause) + (group.cause === "exit_code" ? ` ${group.exit_code}` : "");
  const index = group.indices.match(/^-?\d+/)?.[0];
  const rerun = ({ secrets }) => REQUEUE.run(job, { failed: true, secrets }, { task: group.task_id }).then(() => "Queued again.");
  return html`
    <div class="stack tight">
      <h3>Task ${group.task_id}${group.task_name && html` <bdi>${group.task_name}</bdi>`}: ${how}${group.indices && `, ${plural(group.count, "instance")}`}</h3>
      ${group.indices && html`<p class="small quiet clipped">Indices ${group.indices}</p>`}
      ${!job.message.includes(group.message) && html`<p>${group.message}</p>`}
      ${group.error_tail && html`<pre>${group.error_tail}</pre>`}
      <div class="row">
        <a class="button" href=${address(["jobs", job.id, "output"], { task: group.task_id, index })}>Output</a>
        ${group.cause !== "dependency" && html`<${Action} label="Rerun this task's failures" title=${secretNames && `Rerun job ${job.id}`} secretNames=${secretNames} run=${rerun} />`}
      </div>
    </div>`;
}

function Failures({ job, given }) {
  return html`
    <${Card} title="What failed">
      <${Loaded} from=${useAbout(job, ["failures"], { every: 10 })}>${(groups) => html`
        ${groups.slice(0, MOST_GROUPS).map((group) => html`<${FailureGroup} job=${job} group=${group} secretNames=${erasedSecrets(job, given)} />`)}
        ${groups.length > MOST_GROUPS && html`<a href=${address(["jobs", job.id, "tasks"], { state: "Failed" })}>All that failed</a>`}`}
      <//>
    <//>`;
}

function Commands({ job }) {
  const exported = (format) => html`<a href=${route(["jobs", job.id, "export"], { format })} download="job-${job.id}.${format}">${format.toUpperCase()}</a>`;
  return html`
    <${Card} title="What it runs" aside=${html`<span class="small quiet">Export as ${exported("toml")} or ${exported("xml")}</span>`}>
      <${Loaded} from=${useAbout(job, ["commands"], { every: SELDOM })}>${(commands) => commands.map((task) => html`
        <div class="stack tight">
          <pre class="bounded" tabindex="0">${task.command}</pre>
          <div class="small"><${Facts} facts=${[["Folder", task.workdir ?? "a private one"], ["Output file", task.stdout], ["Error file", task.stderr]]} /></div>
        </div>`)}
      <//>
    <//>`;
}

function Details({ job, given }) {
  const when = (time) => time && html`<${When} time=${time} exact /> <span class="quiet">(${relative(time)})</span>`;
  const isTimed = job.state === "Running" && job.runtime_seconds;
  return html`
    <${Card} title="Details">
      ${sum(Object.values(job.counts)) > 1 && html`<${Progress} counts=${job.counts} />`}
      ${given?.progress !== undefined && html`<${Meter} used=${given.progress} whole=${100} text="${given.progress}% done, as it reports" />`}
      ${isTimed && html`<${Meter} used=${elapsed(job)} whole=${job.runtime_seconds} text="${duration(elapsed(job))} of its limit of ${duration(job.runtime_seconds)}" />`}
      <${Facts} facts=${[
        ["It reports", given?.progress_message],
        ["Owner", job.owner],
        ["Project", job.project],
        ["Comment", job.comment],
        ["Priority", job.priority],
        ["Template", job.template],
        ["Site", job.site],
        ["Nodes", job.nodes.length > 0 && (job.site ? job.nodes.join(", ") : html`<${Links} to="nodes" names=${job.nodes} />`)],
        ["Cores", job.cores || null],
        ["GPUs", job.gpus || null],
        ["Memory", job.memory_bytes && size(job.memory_bytes)],
        ["Time limit", job.runtime_seconds ? duration(job.runtime_seconds) : "none"],
        ["Submitted", when(job.submitted_at)],
        ["Started", when(job.started_at)],
        ["Ended", when(job.ended_at)],
        ["Took", job.ended_at && job.started_at && duration(elapsed(job))],
        ["Exit code", job.exit_code],
        ["Held by", job.held_by],
        ["Borrowing", job.borrowing && "yes, so it may be pre-empted"],
        ["Pre-empted", job.preempted > 0 && plural(job.preempted, "time")],
      ]} />
    <//>`;
}

export function SummaryTab({ job, given }) {
  const mayRead = useViewer().mayRead(job);
  const isSingle = sum(Object.values(job.counts)) === 1;
  return html`
    ${job.state === "Queued" ? html`<${Waiting} job=${job} />` : job.message && html`<${Notice} tone=${toneOf(job.state)}>${job.message}<//>`}
    <div class="columns">
      ${mayRead && html`
        <div class="stack">
          ${job.counts.Failed > 0 && html`<${Failures} job=${job} given=${given} />`}
          ${isSingle && job.started_at && html`
            <${Card} title="Output" aside=${html`<a href=${address(["jobs", job.id, "output"])}>Larger</a>`}><${Output} job=${job} /><//>`}
          <${Commands} job=${job} />
        </div>`}
      <${Details} job=${job} given=${given} />
    </div>`;
}
