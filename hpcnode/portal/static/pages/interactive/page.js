// Starting a notebook, a terminal or a graphical program.

import { useWork } from "../../components/action.js";
import { Chips, Field } from "../../components/fields.js";
import { Card, Heading } from "../../components/page.js";
import { useSecrets } from "../../components/secrets.js";
import { Failure, Loaded } from "../../components/status.js";
import { go } from "../../lib/address.js";
import { post, route } from "../../lib/api.js";
import { useDraft } from "../../lib/drafts.js";
import { useTerms } from "../../lib/terms.js";
import { html } from "../../lib/ui.js";
import { showWarnings } from "../job/verbs.js";
import { Needs } from "../submit/needs.js";
import { BLANK, jobOf, secretsOf } from "../submit/plan.js";
import { KINDS } from "./kinds.js";

// A job that is forgotten should not hold its cores for ever.
const FIRST_DRAFT = { ...BLANK, job: { runtime: "4h" }, commands: {} };

function Form({ kind, terms }) {
  const [draft, change] = useDraft("interactive", FIRST_DRAFT);
  const secrets = useSecrets("interactive", secretsOf(draft));
  const work = useWork();
  const { title, about, command } = KINDS[kind];

  function start(event) {
    event.preventDefault();
    work.start(async () => {
      const body = jobOf({ ...draft, command: draft.commands[kind] ?? "" }, terms);
      go(["jobs", showWarnings(await post(route(["jobs", "interactive"], { kind }), { ...body, secrets: secrets.values })).id]);
      secrets.discard();
    });
  }

  return html`
    <form class="stack" onSubmit=${start}>
      <${Card} title="What to start">
        <${Chips} label="What to start" options=${Object.entries(KINDS).map(([name, each]) => [name, each.title])}
          value=${kind} onChange=${(name) => go(["interactive", name])} />
        <p class="quiet">${about}</p>
        ${command && html`
          <${Field} type="lines" ...${command} value=${draft.commands[kind]}
            onChange=${(text) => change({ commands: { ...draft.commands, [kind]: text } })} />`}
      <//>
      <${Card} title="What it needs"><${Needs} draft=${draft} change=${change} terms=${terms} />${secrets.fields}<//>
      <${Failure} error=${work.error} />
      <div class="row">
        <button class="primary" aria-busy=${work.isBusy}>${work.isBusy ? "Starting…" : `Start ${title.toLowerCase()}`}</button>
      </div>
    </form>`;
}

export function InteractivePage({ path: [kind] }) {
  return html`
    <${Heading} title="Interactive work" />
    <${Loaded} from=${useTerms()}>${(terms) => html`<${Form} kind=${Object.hasOwn(KINDS, kind) ? kind : "notebook"} terms=${terms} />`}<//>`;
}
