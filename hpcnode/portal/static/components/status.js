// What stands in for data that is on its way, missing or refused.

import { changed } from "../lib/signals.js";
import { html } from "../lib/ui.js";

export function Notice({ tone = "active", children }) {
  return html`<div class="notice ${tone}" role=${tone === "bad" ? "alert" : "status"}>${children}</div>`;
}

export function Failure({ error, children }) {
  if (!error) return null;
  return html`
    <${Notice} tone="bad">
      <strong>${error.message}</strong>
      ${error.remedy && html`<span>${error.remedy}</span>`}
      ${children}
    <//>`;
}

export function Empty({ title, children }) {
  return html`<div class="empty"><strong>${title}</strong>${children}</div>`;
}

export function Loading() {
  return html`<div class="empty loading" role="status" aria-busy="true">Loading…</div>`;
}

/**
 * Draws the data of `useLive` with the function that is its child.
 * With `keep`, what an earlier filter found stays until the new answer comes.
 */
export function Loaded({ from: { data, earlier, error }, keep, children: draw }) {
  const shown = data ?? (keep ? earlier : undefined);
  // The frame says once, for all cards, that the portal or the head is away.
  const isOutage = error?.isOutage && shown !== undefined;
  return html`
    ${!isOutage && html`
      <${Failure} error=${error}>
        <button type="button" onClick=${() => changed.send()}>Try again</button>
      <//>`}
    ${shown === undefined ? !error && html`<${Loading} />` : draw(shown)}`;
}
