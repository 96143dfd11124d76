// Things that wait for each other, in layers from the top down.

import { shortened, sum } from "../lib/format.js";
import { html } from "../lib/ui.js";
import { toneOf } from "./values.js";

const BOX = { width: 148, height: 48 };
const GAP = { across: 14, down: 44 };
const LONGEST_LABEL = 17;

const mean = (values) => sum(values) / (values.length || 1);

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
  const places = new Map();
  layers.forEach((keys, depth) => {
    const wanted = (key) => mean(parents.get(key).map((parent) => places.get(parent)?.x ?? 0));
    const layer = keys.map((key) => ({ key, wanted: wanted(key) })).sort((one, other) => one.wanted - other.wanted);
    layer.forEach((each, place) => {
      each.x = place ? Math.max(each.wanted, layer[place - 1].x + BOX.width + GAP.across) : each.wanted;
    });
    const drift = mean(layer.map((each) => each.x - each.wanted));
    for (const { key, x } of layer) places.set(key, { x: x - drift, y: depth * (BOX.height + GAP.down) });
  });
  return places;
}

/** One that skips a layer straight down bows out, or the box between would hide it. */
function bowOf(from, to) {
  return to.y - from.y > BOX.height + GAP.down && Math.abs(to.x - from.x) < BOX.width / 4 ? BOX.width : 0;
}

function Edge({ from, to, label }) {
  const [x1, y1, x2, y2] = [from.x + BOX.width / 2, from.y + BOX.height, to.x + BOX.width / 2, to.y];
  const [bend, bow] = [(y2 - y1) / 2, bowOf(from, to)];
  return html`
    <path class="edge" marker-end="url(#arrow)" d="M${x1} ${y1}C${x1 + bow} ${y1 + bend} ${x2 + bow} ${y2 - bend} ${x2} ${y2}" />
    ${label && html`<text class="note" x=${(x1 + x2) / 2 + bow * 0.75 + 6} y=${y1 + bend}>${label}</text>`}`;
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
  const places = layOut(vertices, edges);
  const xs = [...places.values()].map(({ x }) => x);
  const margin = edges.some(({ from, to }) => bowOf(places.get(from), places.get(to))) ? BOX.width / 2 : 2;
  const left = Math.min(...xs) - margin;
  const width = Math.max(...xs) + BOX.width + margin - left;
  const height = Math.max(...[...places.values()].map(({ y }) => y)) + BOX.height + 4;
  const after = (key) => edges.filter(({ to }) => to === key).map(({ from }) => labels.get(from)).join(", ");
  return html`
    <div class="scrolls">
      <svg class="graph" width=${width} height=${height} viewBox="${left} -2 ${width} ${height}" role="group" aria-label=${label}>
        <marker id="arrow" markerWidth="6" markerHeight="6" refX="5" refY="3" orient="auto"><path d="M0 0L6 3L0 6z" /></marker>
        ${edges.map((edge) => html`<${Edge} from=${places.get(edge.from)} to=${places.get(edge.to)} label=${edge.label} />`)}
        ${vertices.map((vertex) => html`<${Vertex} vertex=${{ ...vertex, after: after(vertex.key) }} place=${places.get(vertex.key)} />`)}
      </svg>
    </div>`;
}
