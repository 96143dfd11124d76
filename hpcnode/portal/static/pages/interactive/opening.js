// On a job's page: the links that open it in a tab of its own.

import { Field } from "../../components/fields.js";
import { Card } from "../../components/page.js";
import { html, useState } from "../../lib/ui.js";
import { useViewer } from "../../lib/viewer.js";
import { kindOf, KINDS, windowAddress } from "./kinds.js";

/** For an interactive job. While that waits, so does the tab. */
export function OpenButton({ job, given }) {
  const kind = kindOf(given);
  if (job.owner !== useViewer().user || !kind || !["Queued", "Running"].includes(job.state)) return null;
  return html`<a class="button primary" target="_blank" href=${windowAddress(kind, job)}>Open ${KINDS[kind].title.toLowerCase()}</a>`;
}

/** For any job that runs. */
export function TerminalCard({ job }) {
  const [place, setPlace] = useState({});
  const field = (key) => ({ value: place[key], onChange: (text) => setPlace({ ...place, [key]: text.trim() }) });
  const isOwner = job.owner === useViewer().user;
  return html`
    <${Card} title="In this browser">
      <p>${isOwner ? "A shell beside the job's program, with its cores, memory, GPUs and folder." : `Only ${job.owner} may enter this job.`}</p>
      ${isOwner && html`
        <div class="fields narrow">
          ${job.counts.Running > 1 && html`<${Field} label="Task" inputmode="numeric" help="Several are running." ...${field("task")} />`}
          ${job.is_sweep && html`<${Field} label="Index" help="Of an instance that runs." ...${field("index")} />`}
          ${job.nodes.length > 1 && html`<${Field} label="Node" options=${[["", "The task's first"], ...job.nodes]} ...${field("node")} />`}
        </div>
        <div class="row"><a class="button primary" target="_blank" href=${windowAddress("terminal", job, place)}>Open a terminal</a></div>`}
    <//>`;
}
