// What the job asks for: a few terms in view, and all others folded away.

import { Field } from "../../components/fields.js";
import { MoreTerms, TermField } from "../../components/term-fields.js";
import { route } from "../../lib/api.js";
import { words } from "../../lib/format.js";
import { ONCE, useLive } from "../../lib/live.js";
import { textOf } from "../../lib/terms.js";
import { html } from "../../lib/ui.js";

// The form has controls of its own for these.
const ELSEWHERE = { job: ["template", "app", "progress", "progress_message"], task: ["sweep", "grid", "stage_in", "stage_out"] };
const FIRST = [
  { of: "job", key: "name", label: "Name", help: "To find it by later." },
  { of: "task", key: "cores", label: "Cores", help: "For each run." },
  { of: "task", key: "memory", label: "Memory", help: "Such as 4G." },
  { of: "task", key: "gpus", label: "GPUs", help: "For each run." },
  { of: "job", key: "runtime", label: "Time limit", help: "Such as 2h. Short jobs start sooner." },
];

/** “Cores” among the first terms are the task's, and a browser has no variables to pass. */
function reworded(term) {
  if (term.key === "secret") return { ...term, help: "Names of variables whose values are sealed. Each gets a field for its value." };
  return term.option === "cores" ? { ...term, label: "Cores of the whole job" } : term;
}

function limitText(limit) {
  return [
    limit.mandatory && "needed",
    limit.forbidden && "not allowed",
    limit.min !== undefined && `at least ${limit.min}`,
    limit.max !== undefined && `at most ${limit.max}`,
    limit.allowed && `one of ${limit.allowed.join(", ")}`,
    limit.required && `with ${limit.required.join(", ")}`,
  ].filter(Boolean).join(" and ");
}

function describe({ description = "", limits = {}, task_limits: taskLimits = {} }) {
  const sentences = (table, after) => Object.entries(table).map(([key, limit]) => `${words(key)}${after}: ${limitText(limit)}.`);
  return [description, ...sentences(limits, ""), ...sentences(taskLimits, " of a task")].join(" ").trim();
}

export function Needs({ draft, change, terms }) {
  const templates = useLive(route(["templates"]), ONCE).data ?? [];
  const fallback = templates.find(({ name }) => name === "Default") ?? {};
  const template = templates.find(({ name }) => name === draft.job.template) ?? fallback;
  const tables = { job: ["defaults", "limits"], task: ["task_defaults", "task_limits"] };
  const usual = (of, term) => textOf(term, template[tables[of][0]]?.[term.key] ?? fallback[tables[of][0]]?.[term.key]) || term.default;
  const bound = (of) => ({ texts: draft[of], onChange: (texts) => change({ [of]: texts }) });

  const first = [...FIRST];
  for (const of of ["job", "task"]) {
    for (const [key, limit] of Object.entries(template[tables[of][1]] ?? {})) {
      if (limit.mandatory && !first.some((each) => each.of === of && each.key === key)) first.push({ of, key });
    }
  }
  const isOffered = (of, { key, option }) => option && !ELSEWHERE[of].includes(key) && !first.some((each) => each.of === of && each.key === key);
  const group = (of, title) => ({ title, terms: terms[of].filter((term) => isOffered(of, term)).map(reworded), usual: (term) => usual(of, term), ...bound(of) });
  const names = templates.map(({ name }) => [name === "Default" ? "" : name, name]);
  return html`
    ${(templates.length > 1 || fallback.limits) && html`
      <${Field} label="Template" options=${names} help=${describe(template)} value=${draft.job.template}
        onChange=${(name) => change({ job: { ...draft.job, template: name } })} />`}
    <div class="fields narrow">
      ${first.map(({ of, key, ...wording }) => {
        const term = terms[of].find((each) => each.key === key);
        return term && html`<${TermField} key="${of} ${key}" term=${term} usual=${usual(of, term)} ...${bound(of)} ...${wording} />`;
      })}
    </div>
    <${MoreTerms} groups=${[group("job", "Of the job"), group("task", "Of its task")]} />`;
}
