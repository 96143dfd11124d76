// One node.

import { Meter } from "../components/bars.js";
import { Card, Facts, Heading } from "../components/page.js";
import { Empty, Loaded, Notice } from "../components/status.js";
import { Table } from "../components/table.js";
import { Badge, JobLink, When } from "../components/values.js";
import { route } from "../lib/api.js";
import { duration, elapsed, number, size } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { html } from "../lib/ui.js";
import { NodeVerbs } from "./admin/node-verbs.js";
import { Gpus } from "./nodes.js";

const MOST_JOBS = 100;

const JOB_COLUMNS = [
  { title: "Job", kind: "title", cell: (job) => html`<${JobLink} job=${job} />` },
  { title: "Owner", cell: (job) => job.owner },
  { title: "Time", kind: "number", cell: (job) => job.started_at && duration(elapsed(job)) },
];

function Jobs({ ids }) {
  const jobs = useLive(ids.length ? route(["jobs"], { id: ids.slice(0, MOST_JOBS).join(",") }) : null);
  const empty = html`<${Empty} title="No job runs here." />`;
  if (!ids.length) return empty;
  return html`<${Loaded} from=${jobs} keep>${(rows) => html`<${Table} label="Jobs" columns=${JOB_COLUMNS} rows=${rows} empty=${empty} />`}<//>`;
}

function Node({ node }) {
  const meter = (held, busy, whole, show = number) => html`
    <${Meter} used=${held} whole=${whole} text="${show(held)} of ${show(whole)} held, ${show(busy)} in use" />`;
  return html`
    ${node.message && html`<${Notice} tone="warn">${node.message}<//>`}
    ${node.faults.filter((fault) => fault !== node.message).map((fault) => html`<${Notice} tone="bad">${fault}<//>`)}
    <div class="columns">
      <${Card} title="Details">
        <${Facts} facts=${[
          ["Cores", meter(node.cores_used, node.cores_busy, node.cores)],
          ["Memory", meter(node.memory_used_bytes, node.memory_busy_bytes, node.memory_bytes, size)],
          ["GPUs", node.gpus > 0 && meter(node.gpus_used, node.gpus_busy, node.gpus)],
          ["Groups", node.groups.join(", ")],
          ["Owner", node.owner],
          ["System", `${node.os} ${node.arch}`],
          ["Address", node.address],
          ["Containment", node.containment],
          ["Containers", node.container_runtime],
          ["Release", node.release],
          ["Last seen", node.last_seen_at && html`<${When} time=${node.last_seen_at} />`],
        ]} />
      <//>
      <${Card} title="Jobs"><${Jobs} ids=${node.jobs} /><//>
    </div>
    <${Gpus} nodes=${[node]} />`;
}

export function NodePage({ path: [name] }) {
  const live = useLive(route(["nodes", name]));
  const node = live.error?.status === 404 ? undefined : live.data;
  return html`
    <${Heading} title="Node ${name}" beside=${node && html`<${Badge} state=${node.state} />`}>
      ${node ? html`<${NodeVerbs} nodes=${[node]} />` : html`<a href="#/nodes">All nodes</a>`}
    <//>
    <${Loaded} from=${{ ...live, data: node }}>${() => html`<${Node} node=${node} />`}<//>`;
}
