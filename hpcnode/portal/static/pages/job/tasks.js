// A job's tasks, a sweep's instances, and the attempts of one.

import { Progress } from "../../components/bars.js";
import { Chips } from "../../components/fields.js";
import { Card, Facts } from "../../components/page.js";
import { Pager, usePage } from "../../components/paged.js";
import { Empty, Loaded } from "../../components/status.js";
import { LongTable, Table } from "../../components/table.js";
import { Badge, Links, When } from "../../components/values.js";
import { address, changeQuery } from "../../lib/address.js";
import { route, send } from "../../lib/api.js";
import { duration, elapsed, plural, size, some, words } from "../../lib/format.js";
import { html } from "../../lib/ui.js";
import { useViewer } from "../../lib/viewer.js";
import { AddTask } from "./changes.js";
import { paceOf, useAbout } from "./follow.js";
import { CANCEL, erasedSecrets, hasEnded, REQUEUE, SIGNAL, Verb } from "./verbs.js";

const PAGE_ROWS = 50;
const STATES = [["", "All"], ...["Running", "Queued", "Finished", "Failed", "Cancelled"].map((state) => [state, state])];
const INDICES = { name: "indices", label: "Indices", help: "Such as 3,17-19. Empty is all of them.", whole: true };

const isWholeSweep = (task) => task.sweep !== null && task.index === null;
const nameOf = (task) => [task.job_id, task.id, task.index].filter((part) => part !== null).join(".");

export function taskAddress(task) {
  return address(["jobs", task.job_id, "tasks", task.id, task.index].filter((part) => part !== null));
}

const TASK_COLUMNS = [
  { title: "Task", kind: "title", cell: (task) => html`<a href=${taskAddress(task)}>${nameOf(task)} <bdi>${task.name}</bdi></a>` },
  { title: "State", kind: "state", cell: (task) => html`<${Badge} state=${task.state} />` },
  { title: "Nodes", cell: (task) => some(task.nodes, 3) },
  { title: "Attempts", kind: "number", cell: (task) => task.attempts },
  { title: "Exit code", kind: "number", cell: (task) => task.exit_code },
  { title: "Time", kind: "number", cell: (task) => task.started_at && duration(elapsed(task)) },
  { title: "Progress", kind: "wide", cell: (task) => (isWholeSweep(task) ? html`<${Progress} counts=${task.counts} />` : task.message) },
];

const ATTEMPT_COLUMNS = [
  { title: "Attempt", kind: "title", cell: (attempt) => `Attempt ${attempt.number}` },
  { title: "Outcome", kind: "state", cell: ({ cause }) => html`<${Badge} state=${cause ?? "Running"} tone=${cause ? (cause === "success" ? "good" : "bad") : "active"} />` },
  { title: "Nodes", cell: (attempt) => html`<${Links} to="nodes" names=${attempt.nodes} most=${3} />` },
  { title: "Started", cell: (attempt) => attempt.started_at && html`<${When} time=${attempt.started_at} exact />` },
  { title: "Time", kind: "number", cell: (attempt) => attempt.started_at && duration(elapsed(attempt)) },
  { title: "CPU", kind: "number", cell: (attempt) => attempt.cause && duration(attempt.cpu_seconds) },
  { title: "Peak memory", kind: "number", cell: (attempt) => attempt.peak_memory_bytes > 0 && size(attempt.peak_memory_bytes) },
  { title: "Exit code", kind: "number", cell: (attempt) => attempt.exit_code },
  { title: "Message", kind: "wide", cell: (attempt) => attempt.message },
];

function outputColumn({ job_id: job, id, index }) {
  const link = (attempt, stream, text) => html`
    <a href=${route(["jobs", job, "output"], { task: id, index, attempt: attempt.number, stream })} download>${text}</a>`;
  return { title: "Download", cell: (attempt) => html`${link(attempt, "stdout", "output")}, ${link(attempt, "stderr", "errors")}` };
}

/** The job's tasks, or with `task` the instances of that sweep. */
function TaskList({ job, task, query }) {
  const { state = "" } = query;
  const page = usePage(["jobs", job.id, "tasks"], { task, expand: Boolean(task || state), state, limit: PAGE_ROWS }, query.page, paceOf(job));
  return html`
    <${Chips} label="State" options=${STATES} value=${state} onChange=${(value) => changeQuery({ state: value, page: "" })} />
    <${Loaded} from=${page} keep>${({ rows, next }) => html`
      <${Table} label="Tasks" columns=${TASK_COLUMNS} rows=${rows} empty=${html`<${Empty} title=${state ? `None is ${state}.` : "There are no tasks."} />`} />
      <${Pager} next=${next} />`}
    <//>`;
}

const modify = (job, changes, target) => send("PATCH", route(["jobs", job.id, "tasks"], target), changes);

const WAITING_VERBS = [
  { label: "Hold", done: "held", fields: [], text: "What runs goes on.", suits: (task) => task.counts.Queued > task.held, run: (job, _, target) => modify(job, { hold: true }, target) },
  { label: "Release", done: "released", fields: [], suits: (task) => task.held > 0, run: (job, _, target) => modify(job, { hold: false }, target) },
  {
    label: "Modify", done: "changed", suits: (task) => task.counts.Queued > 0,
    fields: [{ name: "runtime", label: "Time limit", required: true, help: "Of each attempt that has yet to start, such as 4h." }],
    run: (job, { runtime }, target) => modify(job, { runtime }, target),
  },
];

function TaskVerbs({ job, given, task }) {
  const viewer = useViewer();
  const isAllowed = (verb) => viewer.mayRead(job) || (viewer.isStaff && verb.isForOperators);
  const canRerun = (verb) => verb === REQUEUE && task.counts.Failed > 0;
  return [...WAITING_VERBS, REQUEUE, SIGNAL, CANCEL].filter(isAllowed).filter((verb) => verb.suits(task) || canRerun(verb)).map((verb) => html`
    <${Verb} key=${verb.label} what="task ${nameOf(task)}" verb=${isWholeSweep(task) ? { ...verb, fields: [INDICES, ...verb.fields] } : verb}
      secretNames=${erasedSecrets(job, given)} run=${(values) => verb.run(job, values, { task: task.id, indices: task.index ?? values.indices })} />`);
}

function Task({ job, given, task, query }) {
  const mayRead = useViewer().mayRead(job);
  const verbs = html`
    <div class="row">
      ${mayRead && html`<a class="button" href=${address(["jobs", job.id, "output"], { task: task.id, index: task.index })}>Output</a>`}
      <${TaskVerbs} job=${job} given=${given} task=${task} />
    </div>`;
  return html`
    <${Card} title=${`Task ${nameOf(task)} ${task.name}`} aside=${verbs}>
      <${Facts} facts=${[
        ["State", html`<${Badge} state=${task.state} />`],
        ["Cause", task.cause && task.cause !== "success" && words(task.cause)],
        ["Message", task.message],
        ["Indices", isWholeSweep(task) && task.sweep],
        ["Held", task.held > 0 && plural(task.held, "instance")],
        ["Time limit", task.runtime_seconds > 0 && duration(task.runtime_seconds)],
        ["Most at once", task.max_parallel],
      ]} />
      ${isWholeSweep(task)
        ? html`<${Progress} counts=${task.counts} /><${TaskList} job=${job} task=${task.id} query=${query} />`
        : html`<${LongTable} label="Attempts" columns=${[...ATTEMPT_COLUMNS, mayRead && outputColumn(task)]} rows=${task.history} empty=${html`<${Empty} title="No attempt has started." />`} />`}
    <//>`;
}

export function TasksTab({ job, given, path: [task, index], query }) {
  const mayAdd = useViewer().mayRead(job) && !hasEnded(job);
  const one = useAbout(job, ["tasks", task], { isWanted: Boolean(task), query: { index } });
  if (task) return html`<${Loaded} from=${one}>${(data) => html`<${Task} job=${job} given=${given} task=${data} query=${query} />`}<//>`;
  return html`<${Card} title="Tasks" aside=${mayAdd && html`<${AddTask} job=${job} />`}><${TaskList} job=${job} query=${query} /><//>`;
}
