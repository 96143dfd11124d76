// From the form's draft to the job that it asks for, and to the command that asks for the same.

import { listOf } from "../../lib/format.js";
import { quote, split } from "../../lib/shell.js";
import { optionsOf, valuesOf } from "../../lib/terms.js";

export const BLANK = {
  what: "command", // or script, app or file
  command: "",
  script: "",
  scriptName: "",
  app: "",
  words: "", // the arguments of a script or an application
  file: null, // { name, job }
  many: "once", // or the term that makes it a sweep: sweep, grid or rows
  table: null, // { name, rows }
  uploads: [],
  job: {}, // by term, what was typed
  task: {},
  key: "", // lets the portal know a submission that it has had already
};

const SIZES = ["cores", "nodes", "sockets"];

const sizesOf = (values) => Object.fromEntries(SIZES.filter((key) => key in values).map((key) => [key, values[key]]));
const isEmpty = (object) => !Object.keys(object).length;

/** Uploads by the file or folder that was chosen. */
export function topsOf(uploads) {
  return Map.groupBy(uploads, ({ path }) => path.split("/")[0]);
}

/** The names of the job's secrets. */
export function secretsOf(draft) {
  return [...new Set(draft.what === "file" ? (draft.file?.job.secret ?? []) : listOf(draft.job.secret ?? ""))];
}

/** What the form still lacks, as a sentence. */
export function missing(draft) {
  const lacks = {
    command: !draft.command.trim() && "Type a command to run.",
    script: !draft.script.trim() && "Type a script, or choose its file.",
    app: !draft.app && "Choose an application.",
    file: !draft.file && "Choose a job file.",
    rows: !draft.table && "Choose a table.",
    sweep: !draft.task.sweep?.trim() && "Give the indices.",
    grid: !draft.task.grid?.trim() && "Give the parameters.",
  };
  return lacks[draft.what] || (draft.what !== "file" && lacks[draft.many]) || "";
}

/** The terms as options give them. A single task's size is the job's, which is shorter to write. */
function givenTerms(draft, terms) {
  const job = valuesOf(terms.job, { ...draft.job, app: draft.what === "app" ? draft.app : "" });
  const chosen = (key) => (draft.many === key ? draft.task[key] : "");
  const task = valuesOf(terms.task, { ...draft.task, sweep: chosen("sweep"), grid: chosen("grid") });
  if (draft.many === "once" && isEmpty(sizesOf(job))) {
    Object.assign(job, sizesOf(task));
    for (const key of SIZES) delete task[key];
  }
  return { job, task };
}

/** The body of POST /jobs. */
export function jobOf(draft, terms) {
  const uploads = draft.uploads;
  if (draft.what === "file") return { ...draft.file.job, uploads };
  const { job, task } = givenTerms(draft, terms);
  if (draft.many === "once" && isEmpty(sizesOf(task))) Object.assign(task, sizesOf(job));
  if (draft.many === "rows") task.rows = draft.table.rows;
  if (draft.what === "script") task.script = draft.script;
  const command = draft.what === "command" ? draft.command.trim() : split(draft.words);
  if (command.length) task.command = command;
  return { ...job, task: [task], uploads };
}

export function commandOf(draft, terms) {
  if (draft.what === "file") return `hpcnode job submit --file ${quote(draft.file.name)}`;
  const { job, task } = givenTerms(draft, terms);
  const options = [
    ...optionsOf(terms.job, job),
    ...optionsOf(terms.task, task),
    ...[...topsOf(draft.uploads).keys()].map((top) => ["--stage-in", top]),
    draft.many === "rows" && ["--each-row", draft.table.name],
    draft.what === "script" && ["--script", draft.scriptName || "job.sh"],
  ].filter(Boolean);
  const words = draft.what === "command" ? [draft.command.trim()] : split(draft.words);
  const parts = [["hpcnode", "job", "submit"], ...options, words[0]?.startsWith("-") ? ["--", ...words] : words];
  const texts = parts.filter((part) => part.length).map((part) => part.map(quote).join(" "));
  return texts.join(texts.join(" ").length > 44 ? " \\\n  " : " ");
}
