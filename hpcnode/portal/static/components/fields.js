// The controls of forms. Each has a label, and gives its new value to `onChange`.

import { html, useState } from "../lib/ui.js";

let lastId = 0;

function Control({ type, options, suggestions, value, onChange, ...rest }) {
  const onInput = (event) => onChange(event.target.value);
  if (options) {
    const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
    return html`
      <select value=${value ?? ""} onChange=${onInput} ...${rest}>
        ${pairs.map(([option, text]) => html`<option value=${option}>${text}</option>`)}
      </select>`;
  }
  // Most of what is typed here is names and commands, which a phone must not correct.
  const literal = { autocapitalize: "none", autocomplete: "off", spellcheck: false, value: value ?? "", onInput };
  if (type === "lines") return html`<textarea rows="2" class="mono" ...${literal} ...${rest} />`;
  const list = suggestions && `${rest.id}-list`;
  return html`
    <input type=${type ?? "text"} list=${list} ...${literal} ...${rest} />
    ${list && html`<datalist id=${list}>${suggestions.map((text) => html`<option value=${text} />`)}</datalist>`}`;
}

/** `type` is that of an input, or "lines". With `options`, values or pairs, it is a choice. */
export function Field({ label, help, whole, ...control }) {
  const [id] = useState(() => `field-${++lastId}`);
  const helpId = help ? `${id}-help` : null;
  const isCheck = control.type === "checkbox";
  return html`
    <div class="field ${isCheck ? "check" : ""} ${whole ? "whole" : ""}">
      <label for=${id}>
        ${isCheck && html`
          <input type="checkbox" id=${id} aria-describedby=${helpId} checked=${Boolean(control.value)}
            onChange=${(event) => control.onChange(event.target.checked)} />`}
        ${label}
      </label>
      ${!isCheck && html`<${Control} id=${id} aria-describedby=${helpId} ...${control} />`}
      ${help && html`<p id=${helpId}>${help}</p>`}
    </div>`;
}

/** A control above a list, whose label is its placeholder. */
export function Filter({ label, ...control }) {
  return html`<${Control} aria-label=${label} placeholder=${label} ...${control} />`;
}

/** One of a few, all in view. `options` are pairs of a value and its text. */
export function Chips({ label, options, value, onChange }) {
  return html`
    <div class="chips" role="group" aria-label=${label}>
      ${options.map(([option, text]) => html`
        <button type="button" aria-pressed=${String(option === value)} onClick=${() => onChange(option)}>${text}</button>`)}
    </div>`;
}

export function FileButton({ label, onFiles, ...rest }) {
  function take(event) {
    const files = [...event.target.files];
    event.target.value = ""; // or choosing the same file again would go unnoticed
    if (files.length) onFiles(files);
  }
  return html`
    <label class="button file-button">
      ${label}<input type="file" class="unseen" onChange=${take} ...${rest} />
    </label>`;
}
