// Things that wait for each other, in layers from the top down.

import { shortened } from "../lib/format.js";
import { html } from "../lib/ui.js";
import { toneOf } from "./values.js";

const BOX = { width: 148, height: 48 };
const GAP = { across: 14, down: 44 };
const LONGEST_LABEL = 17;

/** Each vertex lies below all that it waits for, and as near under them as it can. */
function layOut(vertices, edges) {
  const parents = new Map(vertices.map(({ key }) => [key, []]));
  for (const { from, to } of edges) parents.get(to).push(from);
  const depths = new Map();
  const depthOf = (key) => {
    if (!depths.has(key)) {
      depths.set(key, 0); // so that a circle ends
      depths.set(key, Math.max(-1, ...parents.get(key).map(depthOf)) + 1);
    }
    return depths.get(key);
  };
  const layers = [];
  for (const { key } of vertices) (layers[depthOf(key)] ??= []).push(key);
  const step = BOX.width + GAP.across;
  const width = Math.max(...layers.flatMap((layer) => layer.length)) * step;
  const places = new Map();
  layers.forEach((layer, depth) => {
    const pull = (key) => parents.get(key).reduce((mean, parent, _, all) => mean + (places.get(parent)?.x ?? 0) / all.length, 0);
    layer.toSorted((one, other) => pull(one) - pull(other)).forEach((key, place) => {
      places.set(key, { x: (width - layer.length * step + GAP.across) / 2 + place * step, y: 2 + depth * (BOX.height + GAP.down) });
    });
  });
  return { places, width, height: layers.length * (BOX.height + GAP.down) - GAP.down + 4 };
}

function Edge({ from, to, label }) {
  const [x1, y1, x2, y2] = [from.x + BOX.width / 2, from.y + BOX.height, to.x + BOX.width / 2, to.y - 2];
  const bend = GAP.down / 2;
  return html`
    <path class="edge" d="M${x1} ${y1}C${x1} ${y1 + bend} ${x2} ${y2 - bend} ${x2} ${y2}m-4 -6l4 6l4 -6" />
    ${label && html`<text class="note" x=${x1 + 6} y=${y1 + 14}>${label}</text>`}`;
}

function Vertex({ vertex: { label, state, href, after }, place }) {
  return html`
    <a href=${href} class=${toneOf(state)} transform="translate(${place.x} ${place.y})">
      <title>${label}: ${state}${after && `, after ${after}`}</title>
      <rect width=${BOX.width} height=${BOX.height} rx="7" />
      <text x="10" y="20">${shortened(label, LONGEST_LABEL)}</text>
      <text class="state" x="10" y="38">${state}</text>
    </a>`;
}

/** A vertex has a `key`, `label`, `state` and `href`. An edge has `from`, `to` and perhaps a `label`. */
export function Graph({ label, vertices, edges }) {
  const labels = new Map(vertices.map((vertex) => [vertex.key, vertex.label]));
  edges = edges.filter(({ from, to }) => labels.has(from) && labels.has(to));
  const { places, width, height } = layOut(vertices, edges);
  const after = (key) => edges.filter(({ to }) => to === key).map(({ from }) => labels.get(from)).join(", ");
  return html`
    <div class="scrolls">
      <svg class="graph" width=${width} height=${height} role="group" aria-label=${label}>
        ${edges.map((edge) => html`<${Edge} from=${places.get(edge.from)} to=${places.get(edge.to)} label=${edge.label} />`)}
        ${vertices.map((vertex) => html`<${Vertex} vertex=${{ ...vertex, after: after(vertex.key) }} place=${places.get(vertex.key)} />`)}
      </svg>
    </div>`;
}
