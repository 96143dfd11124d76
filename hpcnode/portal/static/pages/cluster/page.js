// The cluster at a glance.

import { Bar } from "../../components/bars.js";
import { Card, Heading } from "../../components/page.js";
import { Loaded, Notice } from "../../components/status.js";
import { address } from "../../lib/address.js";
import { route } from "../../lib/api.js";
import { number, size } from "../../lib/format.js";
import { useLive } from "../../lib/live.js";
import { html } from "../../lib/ui.js";
import { useViewer } from "../../lib/viewer.js";
import { Failures, Holders, OwnJobs, Queue } from "./lists.js";
import { NodeMap } from "./map.js";
import { Timeline } from "./timeline.js";

const MOST_FAULTS = 5;

function Free({ overview, resource, title, show = number }) {
  const whole = overview.capacity[resource];
  const free = overview.free[resource];
  return html`
    <div class="card figure">
      <span class="quiet">${title}</span>
      <span><strong>${show(free)}</strong> <span class="quiet">of ${show(whole)}</span></span>
      <${Bar} parts=${[["good", free]]} whole=${whole} label="${show(free)} of ${show(whole)} free" />
    </div>`;
}

function Figures({ overview }) {
  const count = (title, state, jobs) => html`
    <a href=${address(["jobs"], { state })}><span class="quiet">${title}</span><strong>${number(jobs)}</strong></a>`;
  return html`
    <section class="figures" aria-label="Free now">
      <${Free} overview=${overview} resource="cores" title="Cores free" />
      <${Free} overview=${overview} resource="memory" title="Memory free" show=${size} />
      ${overview.capacity.gpus > 0 && html`<${Free} overview=${overview} resource="gpus" title="GPUs free" />`}
      <div class="card figure pair">
        ${count("Running", "Running", overview.running_count)}${count("Waiting", "Queued", overview.waiting_count)}
      </div>
    </section>`;
}

/** What needs an administrator. */
export function Faults() {
  const { faults } = useViewer();
  if (!faults.length) return null;
  return html`
    <${Notice} tone="bad">
      ${faults.slice(0, MOST_FAULTS).map((text) => html`<span>${text}</span>`)}
      ${faults.length > MOST_FAULTS && html`<a href="#/nodes">And ${faults.length - MOST_FAULTS} more</a>`}
    <//>`;
}

export function ClusterPage({ query }) {
  const { isStaff } = useViewer();
  const live = useLive(route(["overview"]));
  return html`
    <${Heading} title="Cluster"><a class="button primary" href="#/submit">Submit a job</a><//>
    ${isStaff && html`<${Faults} />`}
    <${Loaded} from=${live}>${(overview) => html`
      <${Figures} overview=${overview} />
      <div class="columns level">
        <${OwnJobs} />
        <${Card} title="Nodes" aside=${html`<a href="#/nodes">All nodes and GPUs</a>`}><${NodeMap} overview=${overview} /><//>
      </div>
      <${Timeline} overview=${overview} span=${query.span} />
      <div class="columns">
        <${Queue} overview=${overview} />
        <div class="stack"><${Holders} overview=${overview} /><${Failures} overview=${overview} /></div>
      </div>`}
    <//>`;
}
