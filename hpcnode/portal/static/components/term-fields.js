// Fields for the terms of a job or a task, made from their declarations.

import { words } from "../lib/format.js";
import { isFlag, takesLines } from "../lib/terms.js";
import { html, useState } from "../lib/ui.js";
import { Field, Filter } from "./fields.js";

const EXAMPLES = { DURATION: "90m or 2d", SIZE: "512M or 4G", "MIN[-MAX]": "4 or 2-8", JOB: "7,8", N: "", NAME: "", TEXT: "" };

/** A job and its task have some keys in common, which their options tell apart. */
function labelOf(term) {
  return term.label ?? words(term.option.replaceAll("-", " "));
}

function controlOf(term, usual) {
  const unset = ["", usual ? `Default: ${usual}` : "Default"];
  if (isFlag(term)) return { options: [unset, ["true", "Yes"], ["false", "No"]] };
  if (term.choices?.length && !term.repeats) return { options: [unset, ...term.choices] };
  if (term.metavar === "TIME") return { type: "datetime-local" };
  return { type: takesLines(term) ? "lines" : "text", placeholder: usual };
}

function helpOf(term) {
  const example = EXAMPLES[term.metavar] ?? term.metavar;
  if (isFlag(term) || term.choices?.length || term.metavar === "TIME" || !example) return term.help;
  return `${term.help} ${takesLines(term) ? `One ${example} a line.` : `Such as ${example}.`}`;
}

/** `texts` holds what was typed for each term, and `onChange` gets all of that again. */
export function TermField({ term, texts, onChange, usual = term.default, ...rest }) {
  return html`
    <${Field} label=${labelOf(term)} help=${helpOf(term)} ...${controlOf(term, usual)} ...${rest}
      value=${texts[term.key]} onChange=${(text) => onChange({ ...texts, [term.key]: text })} />`;
}

/** All other terms, folded away. A group has a `title`, `terms`, `texts`, `onChange` and perhaps `usual`. */
export function MoreTerms({ groups }) {
  const [isOpen, setOpen] = useState(false);
  const [wanted, setWanted] = useState("");
  const given = groups.flatMap(({ terms, texts }) => terms.filter((term) => texts[term.key]));
  const matches = (term) => `${labelOf(term)} --${term.option} ${term.help}`.toLowerCase().includes(wanted.trim().toLowerCase());
  const found = groups.map((group) => ({ ...group, terms: group.terms.filter(matches) })).filter((group) => group.terms.length);
  return html`
    <details ontoggle=${(event) => setOpen(event.target.open)}>
      <summary>
        More terms <span class="quiet small">${given.map(labelOf).join(", ")}</span>
      </summary>
      ${isOpen && html`
        <div class="stack">
          <${Filter} type="search" label="Find a term, such as priority or container" value=${wanted} onChange=${setWanted}
            onKeyDown=${(event) => event.key === "Enter" && event.preventDefault()} />
          ${found.map(({ title, terms, usual, ...group }) => html`
            <fieldset key=${title}>
              <legend>${title}</legend>
              <div class="fields">
                ${terms.map((term) => html`<${TermField} key=${term.key} term=${term} usual=${usual?.(term)} ...${group} />`)}
              </div>
            </fieldset>`)}
          ${!found.length && html`<p class="quiet">No term matches that.</p>`}
        </div>`}
    </details>`;
}

/** For a dialog: the terms named in `first`, and the rest folded away. */
export function SomeTerms({ groups }) {
  return html`
    <div class="fields">
      ${groups.map(({ terms, first, texts, onChange }) => first.map((key) => terms.find((term) => term.key === key)).filter(Boolean).map((term) => html`
        <${TermField} term=${term} texts=${texts} onChange=${onChange} />`))}
    </div>
    <${MoreTerms} groups=${groups.map(({ first, ...group }) => ({ ...group, terms: group.terms.filter((term) => !first.includes(term.key)) }))} />`;
}
