// The verbs that take terms: changing a job, copying it, and adding a task.

import { Action } from "../../components/action.js";
import { SomeTerms } from "../../components/term-fields.js";
import { go } from "../../lib/address.js";
import { post, route, send } from "../../lib/api.js";
import { textOf, useTerms, valueOf, valuesOf } from "../../lib/terms.js";
import { html } from "../../lib/ui.js";
import { useViewer } from "../../lib/viewer.js";
import { hasEnded, showWarnings } from "./verbs.js";

const FOR_OPERATORS = ["priority", "hold", "hold_until"];
const NOT_IN_A_COPY = { job: ["secret", "app"], task: ["name", "depend", "depend_each", "stage_in", "kind"] };

const without = (terms, keys) => terms.filter((term) => term.option && !keys.includes(term.key));

/** The draft holds only the fields that were touched, so only those are sent. */
function Modify({ job, given, terms }) {
  const viewer = useViewer();
  const changeable = without(terms.job, ["secret"])
    .filter((term) => job.state !== "Running" || term.traits.includes("changes_while_running"))
    .filter((term) => viewer.mayRead(job) || FOR_OPERATORS.includes(term.key));
  const present = Object.fromEntries(changeable.map((term) => [term.key, textOf(term, given[term.key])]));
  const differing = (texts) => Object.fromEntries(Object.entries(texts).filter(([key, text]) => text !== present[key]));

  async function modify({ touched, parallel }) {
    const changes = changeable.filter((term) => term.key in touched).map((term) => [term.key, valueOf(term, touched[term.key]) ?? null]);
    if (parallel) changes.push(["max_parallel", Number(parallel)]);
    if (!changes.length) return "Nothing was changed.";
    showWarnings(await send("PATCH", route(["jobs", job.id]), Object.fromEntries(changes)));
    return `Changed job ${job.id}.`;
  }

  const fields = job.is_sweep ? [{ name: "parallel", type: "number", min: 0, label: "Instances at once", help: "0 lifts the limit." }] : [];
  const more = ({ touched }, change) => html`
    <${SomeTerms} groups=${[{
      title: "Job", terms: changeable, first: ["name", "runtime", "priority", "project"],
      texts: { ...present, ...touched }, onChange: (texts) => change({ touched: differing(texts) }),
    }]} />`;
  return html`<${Action} label="Modify" title="Modify job ${job.id}" fields=${fields} initial=${{ touched: {} }} more=${more} run=${modify} />`;
}

function Resubmit({ job, given, terms }) {
  async function resubmit(values) {
    const body = { job: valuesOf(terms.job, values.job), task: valuesOf(terms.task, values.task), failed_only: Boolean(values.failed), secrets: values.secrets };
    const copy = showWarnings(await post(route(["jobs", job.id, "resubmit"]), body));
    go(["jobs", copy.id]);
    return `Submitted job ${copy.id}.`;
  }

  const fields = job.counts.Failed || job.counts.Cancelled ? [{ name: "failed", type: "checkbox", label: "Only what failed or was cancelled", whole: true }] : [];
  const more = (values, change) => html`
    <${SomeTerms} groups=${[
      { title: "Job", terms: without(terms.job, NOT_IN_A_COPY.job), first: ["name", "runtime"], texts: values.job, onChange: (texts) => change({ job: texts }) },
      { title: "Each task", terms: without(terms.task, NOT_IN_A_COPY.task), first: ["memory", "gpus"], texts: values.task, onChange: (texts) => change({ task: texts }) },
    ]} />`;
  return html`
    <${Action} label="Resubmit" title="Resubmit job ${job.id}" text="This makes a new job. What you leave empty stays as it was."
      fields=${fields} initial=${{ job: {}, task: {} }} more=${more} secretNames=${given?.secret} run=${resubmit} />`;
}

export function AddTask({ job }) {
  const terms = useTerms().data;
  if (!terms) return null;

  async function add({ command, task }) {
    showWarnings(await post(route(["jobs", job.id, "tasks"]), { task: [{ ...valuesOf(terms.task, task), command }] }));
    return `Added a task to job ${job.id}.`;
  }

  const more = ({ task }, change) => html`
    <${SomeTerms} groups=${[{ title: "Task", terms: without(terms.task, ["stage_in"]), first: ["name", "depend"], texts: task, onChange: (texts) => change({ task: texts }) }]} />`;
  return html`
    <${Action} label="Add a task" title="Add a task to job ${job.id}" initial=${{ task: {} }} more=${more} run=${add}
      fields=${[{ name: "command", type: "lines", label: "Command", required: true, whole: true }]} />`;
}

/** `given` is the job's own terms, where the viewer may read them. */
export function Changes({ job, given }) {
  const viewer = useViewer();
  const terms = useTerms().data;
  if (!terms) return null;
  return html`
    ${job.owner === viewer.user && job.state !== "Not_Submitted" && html`<${Resubmit} job=${job} given=${given} terms=${terms} />`}
    ${!hasEnded(job) && (viewer.mayRead(job) || viewer.isStaff) && html`<${Modify} job=${job} given=${given ?? {}} terms=${terms} />`}`;
}
