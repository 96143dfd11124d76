// Parts of a whole.

import { number, sum } from "../lib/format.js";
import { html } from "../lib/ui.js";
import { toneOf } from "./values.js";

export function percent(part, whole) {
  return `${whole > 0 ? Math.max(0, Math.min(100, (100 * part) / whole)) : 0}%`;
}

/** `parts` are pairs of a tone and an amount. */
export function Bar({ parts, whole, label }) {
  return html`
    <div class="bar" role="img" aria-label=${label}>
      ${parts.map(([tone, amount]) => html`<span class=${tone} style=${{ width: percent(amount, whole) }} />`)}
    </div>`;
}

export function Meter({ used, whole, show = number, tone = "active", text = `${show(used)} of ${show(whole)}` }) {
  return html`
    <div class="meter">
      <span class="small">${text}</span>
      <${Bar} parts=${[[tone, used]]} whole=${whole} label=${text} />
    </div>`;
}

/** The `counts` of a job or a sweep. */
export function Progress({ counts }) {
  const whole = sum(Object.values(counts));
  const states = ["Finished", "Failed", "Cancelled", "Running"].filter((state) => counts[state]);
  const failed = counts.Failed ? `, ${number(counts.Failed)} failed` : "";
  const text = `${number(counts.Finished ?? 0)} of ${number(whole)} finished${failed}`;
  return html`
    <div class="meter">
      <span class="small">${text}</span>
      <${Bar} parts=${states.map((state) => [toneOf(state), counts[state]])} whole=${whole} label=${text} />
    </div>`;
}

/** `entries` are pairs of a tone and its meaning. */
export function Legend({ entries }) {
  return html`<div class="legend">${entries.map(([tone, text]) => html`<span class=${tone}>${text}</span>`)}</div>`;
}
