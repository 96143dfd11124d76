// The nodes and their GPUs, as lists.

import { Meter } from "../components/bars.js";
import { Chips } from "../components/fields.js";
import { Card, Heading } from "../components/page.js";
import { Pager, usePage } from "../components/paged.js";
import { Empty, Loaded } from "../components/status.js";
import { LongTable, Table, usePicks } from "../components/table.js";
import { Badge, Links } from "../components/values.js";
import { changeQuery } from "../lib/address.js";
import { route } from "../lib/api.js";
import { size } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { html } from "../lib/ui.js";
import { useViewer } from "../lib/viewer.js";
import { AddNode, NodeVerbs } from "./admin/node-verbs.js";

const PAGE_ROWS = 50;
const STATES = [["", "All"], ...["Ready", "Paused", "Unreachable", "Pending"].map((state) => [state, state])];

const jobLinks = ({ jobs }) => jobs.length > 0 && html`<${Links} to="jobs" names=${jobs} most=${4} />`;

const NODE_COLUMNS = [
  { title: "Node", kind: "title", cell: (node) => html`<${Links} to="nodes" names=${[node.name]} />` },
  { title: "State", kind: "state", cell: (node) => html`<${Badge} state=${node.state} />` },
  { title: "Cores held", cell: (node) => html`<${Meter} used=${node.cores_used} whole=${node.cores} />` },
  { title: "Memory held", cell: (node) => html`<${Meter} used=${node.memory_used_bytes} whole=${node.memory_bytes} show=${size} />` },
  { title: "GPUs held", cell: (node) => node.gpus > 0 && `${node.gpus_used} of ${node.gpus}` },
  { title: "Jobs", cell: jobLinks },
  { title: "Note", kind: "wide", cell: (node) => [...new Set([node.message, ...node.faults])].join(" ").trim() },
];

const GPU_COLUMNS = [
  { title: "GPU", kind: "title", cell: (gpu) => `${gpu.node} ${gpu.id}` },
  { title: "State", kind: "state", cell: (gpu) => html`<${Badge} state=${gpu.state} />` },
  { title: "Model", cell: (gpu) => gpu.model },
  { title: "Busy", kind: "number", cell: (gpu) => gpu.busy !== null && `${Math.round(gpu.busy * 100)}%` },
  { title: "Memory", cell: ({ memory_bytes: whole, memory_used_bytes: used }) => whole && (used === null ? size(whole) : html`<${Meter} used=${used} whole=${whole} show=${size} />`) },
  { title: "Jobs", cell: jobLinks },
  { title: "Note", kind: "wide", cell: (gpu) => gpu.message },
];

/** Those of the nodes that are shown. */
export function Gpus({ nodes }) {
  const names = nodes.filter((node) => node.gpus > 0).map((node) => node.name);
  const gpus = useLive(names.length ? route(["gpus"], { node: names.join(",") }) : null, 5);
  if (!names.length) return null;
  return html`
    <${Card} title="GPUs">
      <${Loaded} from=${gpus} keep>${(rows) => html`<${LongTable} label="GPUs" columns=${GPU_COLUMNS} rows=${rows} step=${50} />`}<//>
    <//>`;
}

export function NodeList({ query }) {
  const { state = "" } = query;
  const { isStaff, is_admin: isAdmin } = useViewer();
  const page = usePage(["nodes"], { state, limit: PAGE_ROWS }, query.page, 5);
  const picks = usePicks((node) => node.name);
  const nodes = page.data?.rows ?? [];
  const picked = picks.among(nodes);
  return html`
    <${Card}>
      <div class="row spread">
        <${Chips} label="State" options=${STATES} value=${state} onChange=${(value) => changeQuery({ state: value, page: "" })} />
        ${isAdmin && html`<${AddNode} />`}
      </div>
      <${Loaded} from=${page} keep>${({ rows, next }) => html`
        <${Table} label="Nodes" columns=${NODE_COLUMNS} rows=${rows} keyOf=${(node) => node.name} picks=${isStaff && picks}
          empty=${html`<${Empty} title=${state ? `No node is ${state}.` : "No node has joined yet."} />`} />
        <${Pager} next=${next} />`}
      <//>
    <//>
    <${Gpus} nodes=${nodes} />
    ${picked.length > 0 && html`
      <div class="card picked" role="group" aria-label="Selected nodes">
        <strong>${picked.length} selected</strong>
        <${NodeVerbs} nodes=${picked} />
        <button onClick=${picks.clear}>Select none</button>
      </div>`}`;
}

export function NodesPage({ query }) {
  return html`<${Heading} title="Nodes" /><${NodeList} query=${query} />`;
}
