// What can be done to one job or to several.

import { Action } from "../../components/action.js";
import { toast } from "../../components/toasts.js";
import { go } from "../../lib/address.js";
import { forEach, post, route, send } from "../../lib/api.js";
import { plural } from "../../lib/format.js";
import { html } from "../../lib/ui.js";
import { useViewer } from "../../lib/viewer.js";

export function hasEnded(job) {
  return ["Finished", "Failed", "Cancelled"].includes(job.state);
}

/** The secrets that must be given again, since the job's end erased them. `given` is its terms. */
export function erasedSecrets(job, given) {
  return hasEnded(job) ? given?.secret : undefined;
}

export function showWarnings(answer) {
  for (const warning of answer?.warnings ?? []) toast(warning, "warn");
  return answer;
}

const call = (job, verb, body, target) => post(route(["jobs", job.id, verb], target), body).then(showWarnings);
const REASON = { name: "message", label: "Reason", help: "Optional. It is kept in the record.", whole: true };
const isHeld = (job) => job.waits_for === "hold";

// `done` follows the name of what was changed. `target` narrows a verb to a task or some instances.
export const CANCEL = {
  label: "Cancel", done: "cancelled", danger: true, isForOperators: true,
  suits: (job) => !hasEnded(job),
  fields: [
    { name: "how", label: "What runs now", whole: true, options: [["", "Is asked to stop, and then killed"], ["graceful", "May end by itself"], ["force", "Is killed at once"]] },
    REASON,
  ],
  run: (job, { how, message }, target) => call(job, "cancel", { message, force: how === "force", graceful: how === "graceful" }, target),
};

export const REQUEUE = {
  label: "Requeue", done: "queued again", text: "What has finished stays done. What runs now starts again.", takesSecrets: true,
  suits: (job) => ["Running", "Failed", "Cancelled"].includes(job.state),
  fields: [{ name: "failed", type: "checkbox", label: "Only what failed" }],
  run: (job, { failed, secrets }, target) => call(job, "requeue", { failed_only: Boolean(failed), secrets }, target),
};

export const SIGNAL = {
  label: "Signal", done: "signalled",
  suits: (job) => job.state === "Running",
  fields: [
    { name: "signal", label: "Signal", initial: "USR1", required: true, suggestions: ["USR1", "USR2", "INT", "TERM", "HUP", "STOP", "CONT"] },
    { name: "to", label: "To", initial: "all", options: [["all", "Every process"], ["main", "The first process"], ["steps", "The steps"]] },
  ],
  run: (job, { signal, to }, target) => call(job, "signal", { signal, to }, target),
};

const VERBS = [
  { label: "Submit", done: "submitted", primary: true, suits: (job) => job.state === "Not_Submitted", run: (job) => call(job, "submit") },
  { label: "Hold", done: "held", isForOperators: true, suits: (job) => job.state === "Queued" && !isHeld(job), run: (job) => call(job, "hold") },
  { label: "Release", done: "released", isForOperators: true, suits: isHeld, run: (job) => call(job, "release") },
  REQUEUE,
  SIGNAL,
  {
    label: "Finish", done: "finished", text: "This stops what still runs, and counts as a success.",
    suits: (job) => ["Queued", "Running"].includes(job.state),
    fields: [REASON],
    run: (job, { message }) => call(job, "finish", { message }),
  },
  CANCEL,
  {
    label: "Delete", done: "deleted", danger: true, text: "This deletes the kept output and files for good, downloaded or not.",
    suits: hasEnded,
    fields: [{ name: "record", type: "checkbox", label: "Forget the job as well", help: "Its usage is kept." }],
    async run(job, { record }) {
      await send("DELETE", route(["jobs", job.id], { record }));
      if (record && location.hash.startsWith("#/jobs/")) go(["jobs"]);
    },
  },
];

/** `what` names the jobs or tasks in a sentence, as in "job 7". */
export function Verb({ verb, what, secretNames, run }) {
  const { label, done, fields, text, danger, primary } = verb;
  const act = async (values) => {
    await run(values);
    return `${done[0].toUpperCase()}${done.slice(1)}: ${what}.`;
  };
  return html`<${Action} ...${{ label, fields, text, danger, primary }} title=${fields && `${label} ${what}`}
    secretNames=${verb.takesSecrets ? secretNames : undefined} run=${act} />`;
}

/** Each verb that suits some of the jobs, for those that it suits. */
export function JobVerbs({ jobs, secretNames }) {
  const viewer = useViewer();
  return VERBS.map((verb) => {
    const suited = jobs.filter((job) => verb.suits(job) && (viewer.mayRead(job) || (viewer.isStaff && verb.isForOperators)));
    if (!suited.length) return null;
    const what = suited.length === 1 ? `job ${suited[0].id}` : plural(suited.length, "job");
    return html`<${Verb} key=${verb.label} verb=${verb} what=${what} secretNames=${secretNames}
      run=${(values) => forEach(suited, (job) => verb.run(job, values))} />`;
  });
}
