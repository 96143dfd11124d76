// Live output.

import { Chips, Filter } from "../../components/fields.js";
import { Card } from "../../components/page.js";
import { Empty, Loading, Notice } from "../../components/status.js";
import { changeQuery } from "../../lib/address.js";
import { route } from "../../lib/api.js";
import { sum } from "../../lib/format.js";
import { useSettled } from "../../lib/live.js";
import { html, useLayoutEffect, useMemo, useRef } from "../../lib/ui.js";
import { readable, useOutput } from "./output-stream.js";
import { hasEnded } from "./verbs.js";

const NEAR_THE_END = 30; // pixels
const STREAMS = [["", "Both"], ["stdout", "Output"], ["stderr", "Errors"]];

function Section({ section, isNamed }) {
  const text = useMemo(() => readable(section.text), [section]);
  const name = [
    `Task ${section.task_id}${section.index === null ? "" : `.${section.index}`}`,
    section.attempt > 1 && `attempt ${section.attempt}`,
    section.stream === "stderr" && "standard error",
  ].filter(Boolean).join(", ");
  return html`
    ${isNamed && html`<h3 class="small ${section.stream === "stderr" ? "toned bad" : "quiet"}">${name}</h3>`}
    ${section.isCut && html`<p class="small quiet">This is the end. The download has more.</p>`}
    <pre>${text}</pre>`;
}

function Silence({ job, status }) {
  if (status === "opening") return html`<${Loading} />`;
  if (!job.started_at && !hasEnded(job)) return html`<${Empty} title="The job has not started.">Its output will appear here.<//>`;
  return html`
    <${Empty} title=${hasEnded(job) ? "There is no output." : "No output yet."}>
      ${job.output_note || "What a task sends to a file of its own is not shown here."}
    <//>`;
}

/** It follows the end, until the reader scrolls away from it. */
export function Output({ job, task, index, stream, isLarge }) {
  const { sections, status } = useOutput(route(["jobs", job.id, "output", "events"], { task, index }), job.output_note);
  const shown = sections.filter((section) => !stream || section.stream === stream);
  const isNamed = shown.length > 1 || sum(Object.values(job.counts)) > 1 || shown[0]?.stream === "stderr";
  const log = useRef();
  const isAtEnd = useRef(true);

  useLayoutEffect(() => {
    if (log.current && isAtEnd.current && status !== "full") log.current.scrollTop = log.current.scrollHeight;
  }, [sections, stream]);

  function onScroll({ target }) {
    isAtEnd.current = target.scrollHeight - target.scrollTop - target.clientHeight < NEAR_THE_END;
  }

  return html`
    ${status === "broken" && html`<${Notice} tone="warn">This output cannot be read now. Trying again.<//>`}
    ${status === "full" && html`<${Notice}>This is the first part. Name a task and an index, or download it all.<//>`}
    ${shown.length ? html`
      <div class="log ${isLarge ? "large" : ""}" role="region" aria-label="Text of the output" tabindex="0" ref=${log} onScroll=${onScroll}>
        ${shown.map((section) => html`<${Section} key=${section.key} section=${section} isNamed=${isNamed} />`)}
      </div>` : status !== "broken" && html`<${Silence} job=${job} status=${status} />`}`;
}

export function OutputTab({ job, query }) {
  const { stream = "" } = query;
  const index = useSettled(query.index ?? "");
  const task = useSettled(query.task ?? "") || (index && "1");
  const download = (name, text) => html`
    <a class="button" href=${route(["jobs", job.id, "output"], { task, index, stream: name })} download="job-${job.id}.${name}.txt">${text}</a>`;
  return html`
    <${Card}>
      <div class="row spread">
        <${Chips} label="Stream" options=${STREAMS} value=${stream} onChange=${(value) => changeQuery({ stream: value })} />
        ${sum(Object.values(job.counts)) > 1 && html`
          <div class="filters">
            <${Filter} type="number" min="1" label="Task" value=${query.task} onChange=${(value) => changeQuery({ task: value })} />
            ${job.is_sweep && html`<${Filter} type="number" label="Index" value=${query.index} onChange=${(value) => changeQuery({ index: value })} />`}
          </div>`}
        <div class="row">${download("stdout", "Download output")}${download("stderr", "Download errors")}</div>
      </div>
      <${Output} job=${job} task=${task} index=${index} stream=${stream} isLarge />
    <//>`;
}
