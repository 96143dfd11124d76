// Small values, drawn the same on every page.

import { address } from "../lib/address.js";
import { moment, relative, seconds, shortened, words } from "../lib/format.js";
import { html } from "../lib/ui.js";
import { toast } from "./toasts.js";

const LONGEST_NAME = 44;
const TONES = {
  good: ["Finished", "Ready", "Free"],
  active: ["Running", "Allocated", "Shared"],
  warn: ["Queued", "Paused", "Idle", "Outside"],
  bad: ["Failed", "Unreachable"],
  other: ["Pending"],
};

export function toneOf(state) {
  return Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "idle";
}

export function Badge({ state, tone = toneOf(state) }) {
  return html`<span class="badge ${tone}">${words(state)}</span>`;
}

export function When({ time, exact }) {
  if (!time) return null;
  const date = new Date(seconds(time) * 1000);
  return html`
    <time datetime=${date.toISOString()} title=${date.toLocaleString()}>
      ${exact ? moment(time) : relative(time)}
    </time>`;
}

export function JobLink({ job }) {
  return html`<a href=${address(["jobs", job.id])}>${job.id} <bdi title=${job.name}>${shortened(job.name, LONGEST_NAME)}</bdi></a>`;
}

/** Links to the first few of some jobs or nodes. */
export function Links({ to, names, most = 12 }) {
  const links = names.slice(0, most).map((name, place) => html`
    ${place ? ", " : ""}<a href=${address([to, name])}>${name}</a>`);
  return html`${links}${names.length > most && ` and ${names.length - most} more`}`;
}

export function Copyable({ text, label }) {
  async function copy() {
    try {
      await navigator.clipboard.writeText(text);
      toast("Copied.");
    } catch {
      toast("The browser does not allow copying. Select the text instead.", "warn");
    }
  }
  return html`
    <div class="copyable">
      <pre tabindex="0" role="group" aria-label=${label}>${text}</pre>
      <button type="button" onClick=${copy}>Copy</button>
    </div>`;
}
