// The nodes as a map: a tile for each of a few, and a square for each of many.

import { Bar, Legend } from "../../components/bars.js";
import { Empty } from "../../components/status.js";
import { toneOf } from "../../components/values.js";
import { address } from "../../lib/address.js";
import { number, plural, words } from "../../lib/format.js";
import { html, useMemo } from "../../lib/ui.js";
import { useViewer } from "../../lib/viewer.js";

const MOST_LARGE_TILES = 8;
const MOST_PIPS = 16;
const MOST_GROUPS = 8;
// The letters of `node_map`. A digit is a Ready node, by the tenths of it that are held.
const LETTERS = { 0: "good", F: "active", P: "warn", U: "bad", N: "other" };
const MEANINGS = { 0: "free", F: "full", P: "Paused", U: "Unreachable", N: "Pending" };

function Tile({ node }) {
  const { capacity, allocated } = node;
  const isReady = node.state === "Ready";
  const free = capacity.cores - allocated.cores;
  const tone = isReady ? "good" : toneOf(node.state);
  const pips = Array.from({ length: Math.min(capacity.gpus, MOST_PIPS) }, (_, place) => (place < allocated.gpus ? "active" : tone));
  return html`
    <a class="tile" href=${address(["nodes", node.name])} title=${node.message}>
      <strong>${node.name}</strong>
      <${Bar} parts=${[["active", allocated.cores], [tone, free]]} whole=${capacity.cores} label="${allocated.cores} cores held" />
      ${isReady
        ? html`<span class="small quiet words">${free} of ${plural(capacity.cores, "core")} free</span>`
        : html`<span class="small toned ${tone}">${node.state}</span>`}
      ${pips.length > 0 && html`
        <span class="pips small quiet" role="img" aria-label="${allocated.gpus} of ${plural(capacity.gpus, "GPU")} held">
          <span class="words">GPUs</span> ${pips.map((pip) => html`<i class=${pip} />`)}
        </span>`}
    </a>`;
}

function meaningOf(letter, resource) {
  return MEANINGS[letter] ?? `up to ${letter}0% of its ${resource} held`;
}

/** The list of nodes serves the keyboard, which would take too long over these. */
function SquareGroup({ nodes, resource }) {
  const span = nodes.length > 1 ? `${nodes[0].name} to ${nodes.at(-1).name}` : nodes[0].name;
  return html`
    <div class="stack tight">
      <span class="small quiet">${words(resource)} of ${span}</span>
      <div class="squares" aria-hidden="true">
        ${nodes.map(({ name, letter }) => html`
          <a class=${LETTERS[letter] ?? "good part"} style=${{ "--held": `${letter}0%` }} tabindex="-1"
            href=${address(["nodes", name])} title="${name}: ${meaningOf(letter, resource)}" />`)}
      </div>
    </div>`;
}

/** Nodes whose names differ only in their digits stand together. */
function Squares({ names, letters, resource }) {
  return useMemo(() => {
    const nodes = names.split(",").map((name, place) => ({ name, letter: letters[place] })).filter(({ letter }) => letter !== "-");
    const groups = [...Map.groupBy(nodes, ({ name }) => name.replace(/\d/g, "")).values()];
    return (groups.length > MOST_GROUPS ? [nodes] : groups).map((group) => html`<${SquareGroup} nodes=${group} resource=${resource} />`);
  }, [names, letters]);
}

export function NodeMap({ overview }) {
  const { nodes, node_map: letters, node_counts: counts } = overview;
  const { is_admin: isAdmin } = useViewer();
  if (!nodes.length) {
    return html`<${Empty} title="No node has joined yet.">${isAdmin && html`<a href="#/admin/nodes">Add the first</a>`}<//>`;
  }
  const others = Object.entries(counts).filter(([state]) => state !== "Ready");
  const legend = [["good", "Free"], ["active", "Held"], ...others.map(([state, count]) => [toneOf(state), `${number(count)} ${state}`])];
  return html`
    ${letters.length > nodes.length
      ? html`
        <${Squares} names=${overview.node_names} letters=${letters} resource="cores" />
        <${Squares} names=${overview.node_names} letters=${overview.gpu_map} resource="GPUs" />`
      : html`<div class="tiles ${nodes.length > MOST_LARGE_TILES ? "compact" : ""}">${nodes.map((node) => html`<${Tile} key=${node.name} node=${node} />`)}</div>`}
    <${Legend} entries=${legend} />`;
}
