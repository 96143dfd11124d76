// A list of which the server gives one page at a time. Which page is part of the address.

import { address, currentAddress } from "../lib/address.js";
import { getPage, route } from "../lib/api.js";
import { useLoaded } from "../lib/live.js";
import { html } from "../lib/ui.js";

/** `filters` go to the route. `page` is the address's own key of that name. */
export function usePage(path, filters, page, every) {
  const url = route(path, { ...Object.fromEntries(new URLSearchParams(page ?? "")), ...filters });
  return useLoaded(url, async (signal) => {
    const { rows, next } = await getPage(url, signal);
    const position = next && [...new URL(next, location).searchParams].filter(([key]) => !(key in filters));
    return { rows, next: next && String(new URLSearchParams(position)) };
  }, every);
}

export function Pager({ next, first = "First page", later = "Next page" }) {
  const { path, query } = currentAddress();
  if (!next && !query.page) return null;
  const link = (page, text) => html`
    <a class="button" href=${address(path, { ...query, page })} onClick=${() => scrollTo(0, 0)}>${text}</a>`;
  return html`<nav class="row" aria-label="Pages">${query.page && link("", first)}${next && link(next, later)}</nav>`;
}
