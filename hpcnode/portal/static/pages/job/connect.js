// Ways into a running job.

import { Card } from "../../components/page.js";
import { Empty } from "../../components/status.js";
import { Copyable } from "../../components/values.js";
import { html } from "../../lib/ui.js";
import { TerminalCard } from "../interactive/opening.js";

export function ConnectTab({ job }) {
  if (job.state !== "Running") return html`<${Card}><${Empty} title="Only a running job can be entered." /><//>`;
  if (job.site) return html`<${Card}><${Empty} title="A job at another site cannot be entered." /><//>`;
  const ways = [
    ["A shell beside the job's program", `hpcnode shell --job ${job.id}`],
    ["One of its ports on your own machine, here 6006", `hpcnode forward ${job.id} 6006`],
    ["SSH, for an editor, scp or rsync", `hpcnode ssh-config && ssh job-${job.id}`],
  ];
  return html`
    <${TerminalCard} job=${job} />
    <${Card} title="From your own terminal">
      ${ways.map(([what, command]) => html`<div class="stack tight"><span>${what}</span><${Copyable} label=${what} text=${command} /></div>`)}
    <//>`;
}
