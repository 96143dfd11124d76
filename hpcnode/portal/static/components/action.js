// A button that changes something, at once or after a dialog.

import { useDraft } from "../lib/drafts.js";
import { changed } from "../lib/signals.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/ui.js";
import { Field } from "./fields.js";
import { useSecrets } from "./secrets.js";
import { Failure, Notice } from "./status.js";
import { toast } from "./toasts.js";
import { Copyable } from "./values.js";

/** Runs one piece of work at a time, and keeps its error. */
export function useWork() {
  const [state, setState] = useState({ isBusy: false });
  const isRunning = useRef(false); // a double click comes before the next drawing

  async function start(work) {
    if (isRunning.current) return;
    isRunning.current = true;
    setState({ isBusy: true });
    try {
      await work();
      setState({ isBusy: false });
    } catch (error) {
      setState({ isBusy: false, error });
    } finally {
      isRunning.current = false;
    }
  }

  return { ...state, start, forgetError: () => setState((old) => ({ isBusy: old.isBusy })) };
}

export function Dialog({ title, onClose, children }) {
  const dialog = useRef();
  useLayoutEffect(() => {
    const opener = document.activeElement;
    dialog.current.showModal();
    return () => setTimeout(() => opener.focus({ preventScroll: true }));
  }, []);
  return html`
    <dialog ref=${dialog} aria-label=${title} onclose=${onClose}>
      <div class="stack"><h2>${title}</h2>${children}</div>
    </dialog>`;
}

function Question({ label, title, text, fields = [], initial = {}, more, secretNames, danger, run, onClose }) {
  const defaults = Object.fromEntries(fields.map((field) => [field.name, field.initial ?? ""]));
  const [values, change, discard] = useDraft(title, { ...defaults, ...initial });
  const secrets = useSecrets(title, secretNames);
  const [secret, setSecret] = useState(null);
  const work = useWork();

  function confirm(event) {
    event.preventDefault();
    work.start(async () => {
      const outcome = await run(secretNames ? { ...values, secrets: secrets.values } : values).finally(changed.send);
      discard();
      secrets.discard();
      if (outcome.secret) return setSecret(outcome);
      toast(outcome);
      return onClose();
    });
  }

  const shown = fields.filter((field) => field.when?.(values) ?? true);
  return html`
    <${Dialog} title=${title} onClose=${onClose}>
      ${secret ? html`
        <${Notice} tone="warn">${secret.text} It is shown only now.<//>
        <${Copyable} text=${secret.secret} label="The secret" />
        <div class="row buttons"><button type="button" onClick=${onClose}>Close</button></div>
      ` : html`
        <form class="stack" onSubmit=${confirm}>
          ${text && html`<p>${text}</p>`}
          ${shown.length > 0 && html`
            <div class="fields">
              ${shown.map(({ name, initial: _, when: __, ...field }) => html`
                <${Field} key=${name} ...${field} value=${values[name]} onChange=${(value) => change({ [name]: value })} />`)}
            </div>`}
          ${secrets.fields}
          ${more?.(values, change)}
          <${Failure} error=${work.error} />
          <div class="row buttons">
            <button type="button" onClick=${onClose}>Back</button>
            <button class="primary ${danger ? "danger" : ""}" aria-busy=${work.isBusy}>${work.isBusy ? "Working…" : label}</button>
          </div>
        </form>`}
    <//>`;
}

/**
 * `run(values)` gives a sentence for a toast, or `{ secret, text }` to show once.
 * With a `title` it asks first: `fields` are the dialog's, and `more` draws any others.
 * The values of `secretNames` are asked for too, and come as `secrets`.
 */
export function Action(props) {
  const { label, title, danger, primary, run } = props;
  const [isOpen, setOpen] = useState(false);
  const work = useWork();

  async function runNow() {
    try {
      toast(await run({}).finally(changed.send));
    } catch (error) {
      toast(`${error.message} ${error.remedy ?? ""}`, "bad");
    }
  }

  return html`
    <button type="button" class="${danger ? "danger" : ""} ${primary ? "primary" : ""}" aria-busy=${work.isBusy}
      onClick=${() => (title ? setOpen(true) : work.start(runNow))}>
      ${label}${title ? "…" : ""}
    </button>
    ${isOpen && html`<${Question} ...${props} onClose=${() => setOpen(false)} />`}`;
}
