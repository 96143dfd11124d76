// A table whose rows fold into small cards on a phone.

import { number } from "../lib/format.js";
import { html, useState } from "../lib/ui.js";

// These explain themselves, so on a phone they need no heading beside them.
const UNLABELLED = ["title", "state", "wide", "verbs"];

/** The ticked rows. `keyOf` names a row. */
export function usePicks(keyOf) {
  const [keys, setKeys] = useState(new Set());
  return {
    has: (row) => keys.has(keyOf(row)),
    among: (rows) => rows.filter((row) => keys.has(keyOf(row))),
    clear: () => setKeys(new Set()),
    set(rows, isPicked) {
      const next = new Set(keys);
      for (const row of rows) isPicked ? next.add(keyOf(row)) : next.delete(keyOf(row));
      setKeys(next);
    },
  };
}

function Heading({ column, sort, onSort }) {
  if (!onSort) {
    const title = column.kind === "verbs" ? html`<span class="unseen">Actions</span>` : column.title;
    return html`<th scope="col" class=${column.kind}>${title}</th>`;
  }
  const direction = sort?.title === column.title ? (sort.falls ? "descending" : "ascending") : null;
  return html`
    <th scope="col" class=${column.kind} aria-sort=${direction}>
      <button type="button" class="plain" onClick=${() => onSort({ title: column.title, falls: direction === "ascending" })}>
        ${column.title}<span aria-hidden="true">${{ ascending: "▲", descending: "▼" }[direction]}</span>
      </button>
    </th>`;
}

const isBlank = (content) => !content && content !== 0;

function Cell({ column: { kind, title }, content }) {
  if (isBlank(content)) return html`<td />`;
  return html`<td class=${kind} data-label=${UNLABELLED.includes(kind) ? null : title}>${content}</td>`;
}

/**
 * A column has a `title`, a function `cell`, and perhaps a `kind`: number, or one of UNLABELLED.
 * A column that is false is left out, and so is one with nothing in it, unless the table sorts.
 */
export function Table({ label, columns, rows, keyOf, empty, picks, sort, onSort, folds = true }) {
  if (!rows.length) return empty;
  columns = columns.filter(Boolean)
    .map((column) => ({ ...column, contents: rows.map((row) => column.cell(row)) }))
    .filter((column) => onSort || !column.contents.every(isBlank));
  const tick = (some, name) => html`
    <input type="checkbox" aria-label="Select ${name}" checked=${some.every(picks.has)}
      onChange=${(event) => picks.set(some, event.target.checked)} />`;
  return html`
    <div class="scrolls">
      <table class=${folds ? "folds" : null} aria-label=${label}>
        <thead>
          <tr>
            ${picks && html`<th class="pick">${tick(rows, "all")}</th>`}
            ${columns.map((column) => html`<${Heading} column=${column} sort=${sort} onSort=${onSort} />`)}
          </tr>
        </thead>
        <tbody>
          ${rows.map((row, place) => html`
            <tr key=${keyOf ? keyOf(row) : place}>
              ${picks && html`<td class="pick">${tick([row], keyOf(row))}</td>`}
              ${columns.map((column) => html`<${Cell} key=${column.title ?? column.kind} column=${column} content=${column.contents[place]} />`)}
            </tr>`)}
        </tbody>
      </table>
    </div>`;
}

/** For a list that is all here, but too long to draw at once. */
export function LongTable({ rows, step = 100, ...rest }) {
  const [most, setMost] = useState(step);
  return html`
    <${Table} rows=${rows.slice(0, most)} ...${rest} />
    ${rows.length > most && html`
      <div class="row">
        <button type="button" onClick=${() => setMost(most + step)}>Show more</button>
        <span class="quiet small">${number(most)} of ${number(rows.length)}</span>
      </div>`}`;
}
