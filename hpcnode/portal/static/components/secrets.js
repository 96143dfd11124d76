// The values of the secrets that a job names. They are in no draft that the browser writes down.

import { useDraft } from "../lib/drafts.js";
import { html } from "../lib/ui.js";
import { Field } from "./fields.js";

/** Gives their `fields`, the `values` that were typed, and a function to `discard` those. */
export function useSecrets(form, names = [], onChange = () => {}) {
  const [{ typed }, change, discard] = useDraft(`secrets of ${form}`, { typed: new Map() }, { inMemory: true });

  function type(name, value) {
    change({ typed: new Map(typed).set(name, value) });
    onChange();
  }

  const fields = names.length > 0 && html`
    <div class="fields">
      ${names.map((name) => html`
        <${Field} key=${name} type="password" autocomplete="new-password" label="Value of ${name}"
          help="Sealed, and erased when the job ends." value=${typed.get(name)} onChange=${(value) => type(name, value)} />`)}
    </div>`;
  return { fields, values: Object.fromEntries([...typed].filter(([name, value]) => value && names.includes(name))), discard };
}
