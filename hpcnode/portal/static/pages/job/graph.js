// The jobs that this one waits for, those that wait for it, and how its own tasks wait for each other.

import { Graph } from "../../components/graph.js";
import { Card } from "../../components/page.js";
import { Empty, Loaded } from "../../components/status.js";
import { address } from "../../lib/address.js";
import { get, route } from "../../lib/api.js";
import { ONCE, SELDOM, useLive, useLoaded } from "../../lib/live.js";
import { html } from "../../lib/ui.js";
import { paceOf, useAbout } from "./follow.js";
import { taskAddress } from "./tasks.js";

const MOST_JOBS = 30;
const MOST_TASKS = 150;
const JOB_EDGES = { after: "", after_end: "ends", after_failure: "fails", after_start: "starts", after_each: "each" };
const TASK_EDGES = { depend: "", depend_each: "each" };

/** What another's job, or a forgotten one, waits for is not known. */
async function edgesTo(id, signal) {
  const terms = await get(route(["jobs", id, "terms"], { tasks: "false" }), signal).catch((error) => {
    if (![403, 404].includes(error.status)) throw error;
    return {};
  });
  return Object.entries(JOB_EDGES).flatMap(([term, label]) => (terms[term] ?? []).map((from) => ({ from, to: id, label })));
}

async function edgesFrom(id, signal) {
  const waiting = await get(route(["jobs"], { waiting_for: id, limit: MOST_JOBS }), signal);
  return waiting.map((job) => ({ from: id, to: job.id }));
}

/** Follows the edges of each job, the nearest first. `end` is the end of an edge that leads on. */
async function walk(id, edgesOf, end, signal) {
  const ids = new Set([id]);
  const edges = [];
  for (const each of ids) {
    for (const edge of await edgesOf(each, signal)) {
      if (ids.size < MOST_JOBS) ids.add(edge[end]);
      edges.push(edge);
    }
  }
  return { ids, edges };
}

async function findRelatives(id, signal) {
  const [above, below] = await Promise.all([walk(id, edgesTo, "from", signal), walk(id, edgesFrom, "to", signal)]);
  return {
    ids: [...new Set([...above.ids, ...below.ids])].sort((one, other) => one - other),
    edges: [...above.edges, ...below.edges],
    isCut: Math.max(above.ids.size, below.ids.size) === MOST_JOBS,
  };
}

function JobGraph({ ids, edges, isCut }) {
  const jobs = useLive(route(["jobs"], { id: ids.join(",") }));
  const vertex = (id, found) => ({ key: id, label: `${id} ${found?.name ?? ""}`, state: found?.state ?? "Forgotten", href: address(["jobs", id]) });
  return html`
    <${Card} title="Jobs that it waits for, and that still wait for it" aside=${isCut && html`<span class="small quiet">The nearest ${MOST_JOBS} each way</span>`}>
      <${Loaded} from=${jobs} keep>${(rows) => html`
        <${Graph} label="Jobs" edges=${edges} vertices=${ids.map((id) => vertex(id, rows.find((row) => row.id === id)))} />`}
      <//>
    <//>`;
}

/** The job's file lists its tasks in the order of their ids. */
function TaskGraph({ job, tasks }) {
  const terms = useLoaded(`tasks ${tasks.length}`, (signal) => get(route(["jobs", job.id, "terms"]), signal), ONCE);
  const vertices = tasks.map((task) => ({ key: task.id, label: `${task.id} ${task.name}`, state: task.state, href: taskAddress(task) }));
  const edgesOf = (specs) => tasks.flatMap((task, place) => Object.entries(TASK_EDGES).flatMap(([term, label]) => {
    const names = specs[place]?.[term] ?? [];
    return tasks.filter((other) => names.includes(other.name)).map((other) => ({ from: other.id, to: task.id, label }));
  }));
  return html`
    <${Loaded} from=${terms} keep>${({ task: specs }) => {
      const edges = edgesOf(specs);
      return edges.length
        ? html`<${Graph} label="Tasks" vertices=${vertices} edges=${edges} />`
        : html`<${Empty} title="No task waits for another." />`;
    }}<//>`;
}

export function GraphTab({ job }) {
  const relatives = useLoaded("relatives", (signal) => findRelatives(job.id, signal), paceOf(job, SELDOM));
  const tasks = useAbout(job, ["tasks"], { query: { limit: MOST_TASKS + 1 } });
  const drawTasks = (rows) => {
    if (rows.length > MOST_TASKS) return html`<${Empty} title="More than ${MOST_TASKS} tasks are too many to draw.">The Tasks tab lists them.<//>`;
    return rows.length > 1 ? html`<${TaskGraph} job=${job} tasks=${rows} />` : html`<${Empty} title="No task waits for another." />`;
  };
  return html`
    <${Loaded} from=${relatives}>${(found) => found.edges.length > 0 && html`<${JobGraph} ...${found} />`}<//>
    <${Card} title="Order of its tasks"><${Loaded} from=${tasks}>${drawTasks}<//><//>`;
}
