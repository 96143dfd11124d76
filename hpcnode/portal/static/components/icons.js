// The icons of the navigation, as strokes on a grid of 24 by 24.

import { html } from "../lib/ui.js";

const STROKES = {
  cluster: "M4 4h6v6H4zM14 4h6v6h-6zM4 14h6v6H4zM14 14h6v6h-6z",
  jobs: "M9 6h11M9 12h11M9 18h11M4 6h1M4 12h1M4 18h1",
  submit: "M12 3a9 9 0 1 0 0 18a9 9 0 0 0 0-18M12 8v8M8 12h8",
  interactive: "M3 5h18v14H3zM7 10l3 2.5L7 15M13 15h4",
  usage: "M5 20v-7M12 20V4M19 20V9",
  sites: "M12 3a9 9 0 1 0 0 18a9 9 0 0 0 0-18M3 12h18M12 3c-5 5-5 13 0 18M12 3c5 5 5 13 0 18",
  admin: "M4 7h16M4 17h16M9 4v6M15 14v6",
  account: "M12 4a4 4 0 1 0 0 8a4 4 0 0 0 0-8M4 21c1-7 15-7 16 0",
};

export function Icon({ name }) {
  return html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d=${STROKES[name]} /></svg>`;
}
