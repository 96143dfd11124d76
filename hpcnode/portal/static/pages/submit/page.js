// Submitting a job.

import { useWork } from "../../components/action.js";
import { Field } from "../../components/fields.js";
import { Card, Heading } from "../../components/page.js";
import { useSecrets } from "../../components/secrets.js";
import { Failure, Loaded, Notice } from "../../components/status.js";
import { toast } from "../../components/toasts.js";
import { Copyable } from "../../components/values.js";
import { changeQuery, go } from "../../lib/address.js";
import { post, route } from "../../lib/api.js";
import { useDraft } from "../../lib/drafts.js";
import { moment, now, relative, seconds } from "../../lib/format.js";
import { SELDOM, useLoaded, useSettled } from "../../lib/live.js";
import { useTerms } from "../../lib/terms.js";
import { html, useEffect, useMemo } from "../../lib/ui.js";
import { showWarnings } from "../job/verbs.js";
import { Inputs, useUploads } from "./inputs.js";
import { Many } from "./many.js";
import { Needs } from "./needs.js";
import { BLANK, commandOf, jobOf, missing, secretsOf } from "./plan.js";
import { What } from "./what.js";

const SOON_SECONDS = 5;
const EXAMPLE = "echo Hello from $(hostname)";

/** The job and its command, or else what it `lacks`. */
function planOf(draft, terms) {
  try {
    const lacks = missing(draft);
    return lacks ? { lacks } : { job: jobOf(draft, terms), command: commandOf(draft, terms) };
  } catch (error) {
    return { lacks: error.message };
  }
}

/** The head's own answer: whether it would take the job, and when that would start. */
function Forecast({ job, version }) {
  const key = useSettled(version, 500);
  const { data, earlier, error } = useLoaded(key, (signal) => post(route(["jobs", "check"]), job, { signal, onlyReads: true }), SELDOM);
  const answer = data ?? earlier;
  if (error) return html`<${Failure} error=${error} />`;
  if (!answer) return html`<p class="quiet">Asking when it would start…</p>`;
  const start = answer.expected_start;
  const isSoon = start && seconds(start) - now() < SOON_SECONDS;
  const title = isSoon ? "It should start at once." : start ? `It should start by ${moment(start)} (${relative(start)}).` : "It would wait.";
  return html`
    <${Notice} tone=${isSoon ? "good" : "warn"}><strong>${title}</strong>${!isSoon && answer.message}<//>
    ${answer.warnings.map((warning) => html`<${Notice} tone="warn">${warning}<//>`)}`;
}

function Form({ terms, query }) {
  const [draft, store, discard] = useDraft("submit", BLANK);
  const work = useWork();
  function change(changes) {
    store(changes);
    store({ key: crypto.randomUUID() });
    work.forgetError();
  }
  const uploading = useUploads(change);
  const secretNames = secretsOf(draft);
  const secrets = useSecrets("submit", secretNames, () => change({}));
  const plan = useMemo(() => planOf(draft, terms), [draft.key]);

  // Not in place of a command that was typed.
  useEffect(() => {
    if (!query.example) return;
    if (!draft.command) change({ what: "command", command: EXAMPLE });
    changeQuery({ example: "" });
  }, [query.example]);

  function startOver() {
    discard();
    secrets.discard();
    work.forgetError();
  }

  const send = (isQueued) => work.start(async () => {
    if (plan.lacks) throw new Error(plan.lacks);
    if (uploading.sending.length) throw new Error("Wait until the files have been sent.");
    const unset = secretNames.find((name) => !Object.hasOwn(secrets.values, name));
    if (unset) throw new Error(`Type the value of the secret ${unset}.`);
    const headers = { "Idempotency-Key": `${draft.key}-${isQueued}` };
    const job = showWarnings(await post(route(["jobs"], { submit: String(isQueued) }), { ...plan.job, secrets: secrets.values }, { headers }));
    toast(`${isQueued ? "Submitted" : "Saved"} job ${job.id}.`);
    startOver();
    go(["jobs", job.id]);
  });

  function onSubmit(event) {
    event.preventDefault();
    send(true);
  }

  const parts = { draft, change };
  const isFile = draft.what === "file";
  return html`
    <form class="submit" onSubmit=${onSubmit} onKeyDown=${(event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && onSubmit(event)}>
      <div class="stack">
        <${Card} title="What to run"><${What} ...${parts} /><//>
        ${!isFile && html`
          <${Card} title="What it needs"><${Needs} ...${parts} terms=${terms} /><//>
          <${Card} title="How often"><${Many} ...${parts} /><//>`}
        ${secrets.fields && html`<${Card} title="Secrets">${secrets.fields}<//>`}
        <${Card} title="Files">
          <${Inputs} ...${parts} uploading=${uploading} />
          ${!isFile && html`
            <${Field} label="Files to bring back" type="lines" placeholder="*.png" help="Names or patterns, one a line. You download them from the job's page."
              value=${draft.task.stage_out} onChange=${(text) => change({ task: { ...draft.task, stage_out: text } })} />`}
        <//>
      </div>
      <aside class="stack">
        <${Card} title="When it starts">
          ${work.error ? html`<${Failure} error=${work.error} />`
            : plan.lacks ? html`<p class="quiet">${plan.lacks}</p>` : html`<${Forecast} job=${plan.job} version=${draft.key} />`}
          <div class="row">
            <button class="primary" aria-busy=${work.isBusy}>${work.isBusy ? "Sending…" : "Submit"}</button>
            <button type="button" title="Make the job, and queue it later from its page" onClick=${() => send(false)}>Save for later</button>
            ${draft.key && html`<button type="button" onClick=${() => confirm("Empty the form?") && startOver()}>Start over</button>`}
          </div>
        <//>
        ${plan.command && html`<${Card} title="The same in a terminal"><${Copyable} label="The same command" text=${plan.command} /><//>`}
      </aside>
    </form>`;
}

export function SubmitPage({ query }) {
  return html`
    <${Heading} title="Submit a job" />
    <${Loaded} from=${useTerms()}>${(terms) => html`<${Form} terms=${terms} query=${query} />`}<//>`;
}
