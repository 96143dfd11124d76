// The jobs that this one waits for, and how its own tasks wait for each other.

import { Graph } from "../../components/graph.js";
import { Card } from "../../components/page.js";
import { Empty, Loaded } from "../../components/status.js";
import { address } from "../../lib/address.js";
import { get, route } from "../../lib/api.js";
import { ONCE, useLive, useLoaded } from "../../lib/live.js";
import { html } from "../../lib/ui.js";
import { paceOf, useAbout } from "./follow.js";
import { taskAddress } from "./tasks.js";

const MOST_JOBS = 30;
const MOST_TASKS = 150;
const JOB_EDGES = { after: "", after_end: "ends", after_failure: "fails", after_start: "starts", after_each: "each" };
const TASK_EDGES = { depend: "", depend_each: "each" };

/** Walks up from the job. What another's job, or a forgotten one, waits for is not known. */
async function findAncestors(id, signal) {
  const ids = new Set([id]);
  const edges = [];
  for (const child of ids) {
    const terms = await get(route(["jobs", child, "terms"], { tasks: "false" }), signal).catch((error) => {
      if (![403, 404].includes(error.status)) throw error;
      return {};
    });
    for (const [term, label] of Object.entries(JOB_EDGES)) {
      for (const parent of terms[term] ?? []) {
        if (ids.size < MOST_JOBS) ids.add(parent);
        edges.push({ from: parent, to: child, label });
      }
    }
  }
  return { ids: [...ids], edges };
}

function JobGraph({ job, ids, edges }) {
  const jobs = useLive(route(["jobs"], { id: ids.join(",") }), paceOf(job));
  const vertex = (id, found) => ({ key: id, label: `${id} ${found?.name ?? ""}`, state: found?.state ?? "Forgotten", href: address(["jobs", id]) });
  return html`
    <${Card} title="Jobs that it waits for" aside=${ids.length === MOST_JOBS && html`<span class="small quiet">The nearest ${MOST_JOBS}</span>`}>
      <${Loaded} from=${jobs}>${(rows) => html`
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
  const ancestors = useLoaded("ancestors", (signal) => findAncestors(job.id, signal), ONCE);
  const tasks = useAbout(job, ["tasks"], { query: { limit: MOST_TASKS + 1 } });
  const drawTasks = (rows) => {
    if (rows.length > MOST_TASKS) return html`<${Empty} title="More than ${MOST_TASKS} tasks are too many to draw.">The Tasks tab lists them.<//>`;
    return rows.length > 1 ? html`<${TaskGraph} job=${job} tasks=${rows} />` : html`<${Empty} title="No task waits for another." />`;
  };
  return html`
    <${Loaded} from=${ancestors}>${(found) => found.edges.length > 0 && html`<${JobGraph} job=${job} ...${found} />`}<//>
    <${Card} title="Order of its tasks"><${Loaded} from=${tasks}>${drawTasks}<//><//>`;
}
