// The parts that give a page its shape.

import { html, useEffect } from "../lib/ui.js";

export function Heading({ title, beside, children }) {
  useEffect(() => {
    document.title = `${title} · hpcnode`;
  }, [title]);
  return html`
    <header class="row spread">
      <div class="row"><h1>${title}</h1>${beside}</div>
      <div class="row">${children}</div>
    </header>`;
}

export function Card({ title, aside, children }) {
  return html`
    <section class="card" aria-label=${title}>
      ${title && html`<header class="row spread"><h2>${title}</h2>${aside}</header>`}
      ${children}
    </section>`;
}

/** Each tab is a link, with an address of its own. */
export function Tabs({ label, tabs, current, href }) {
  return html`
    <nav class="tabs" aria-label=${label}>
      ${tabs.map((tab) => html`
        <a href=${href(tab)} aria-current=${tab === current ? "page" : null}>${tab.title}</a>`)}
    </nav>`;
}

/** Pairs of a name and a value. Those with no value are left out. */
export function Facts({ facts }) {
  const known = facts.filter(([, value]) => value || value === 0);
  return html`
    <dl class="facts">${known.map(([name, value]) => html`<dt>${name}</dt><dd>${value}</dd>`)}</dl>`;
}
