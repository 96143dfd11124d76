// What a job uses, against what it asked for.

import { Meter } from "../../components/bars.js";
import { Chart } from "../../components/chart.js";
import { Card } from "../../components/page.js";
import { Empty, Loaded, Notice } from "../../components/status.js";
import { get, route } from "../../lib/api.js";
import { duration, elapsed, now, number, size, some, sum } from "../../lib/format.js";
import { SELDOM, useLoaded } from "../../lib/live.js";
import { html } from "../../lib/ui.js";
import { useAbout } from "./follow.js";
import { hasEnded } from "./verbs.js";

const MOST_SAMPLES = 1200;
const MOST_INSTANCES = 500;

// The head keeps no history of use, so a chart has what this tab has seen.
const samplesByJob = new Map();

async function sample(job, signal) {
  const stats = await get(route(["jobs", job.id, "stats"]), signal);
  // A limit is for each instance, on each of its nodes.
  const copies = sum(Object.values(job.counts)) > 1 ? job.counts.Running : job.nodes.length;
  const taken = { ...stats, at: now(), memory_limit: job.memory_bytes && job.memory_bytes * copies };
  const samples = [...(samplesByJob.get(job.id) ?? []), taken].slice(-MOST_SAMPLES);
  samplesByJob.set(job.id, samples);
  return samples;
}

function LiveChart({ title, samples, used, asked, show }) {
  const last = samples.at(-1);
  const series = [{ label: "Used", style: "area" }, { label: "Asked for", tone: "warn", style: "limit" }];
  const data = ["at", used, asked].map((key) => samples.map((each) => each[key]));
  const text = `${show(last[used])}${last[asked] ? ` of ${show(last[asked])}` : ""} now`;
  return html`
    <${Card} title=${title} aside=${html`<span class="quiet">${text}</span>`}>
      <${Chart} label="${title}: ${text}" series=${series} data=${data} show=${show} isBinary=${show === size} />
    <//>`;
}

function Now({ job }) {
  const live = useLoaded(`stats ${job.id} ${job.counts.Running}`, (signal) => sample(job, signal));
  return html`
    <${Loaded} from=${live} keep>${(samples) => {
      const { gpus, unmeasured_nodes: unmeasured } = samples.at(-1);
      return html`
        ${unmeasured.length > 0 && html`<${Notice} tone="warn">Not measured: ${some(unmeasured)}.<//>`}
        <div class="columns">
          <${LiveChart} title="Cores" samples=${samples} used="cores_busy" asked="cores" show=${(value) => number(value, 2)} />
          <${LiveChart} title="Memory" samples=${samples} used="memory_bytes" asked="memory_limit" show=${size} />
          ${gpus > 0 && html`<${LiveChart} title="GPUs" samples=${samples} used="gpus_busy" asked="gpus" show=${(value) => number(value, 2)} />`}
        </div>
        <p class="small quiet">These charts grow while this page is open.</p>`;
    }}<//>`;
}

function Totals({ job }) {
  const { usage } = job;
  const share = (part, whole) => `${Math.round((100 * Math.min(part, whole)) / (whole || 1))}%`;
  const against = (what, used, limit, show) => (limit
    ? html`<${Meter} used=${used} whole=${limit} text="${what}: ${show(used)} of the ${show(limit)} asked for" />`
    : html`<span class="small">${what}: ${show(used)}, with no limit</span>`);
  const advice = useAbout(job, ["advice"], { isWanted: hasEnded(job) }).data ?? [];
  return html`
    <${Card} title="Asked for and used" aside=${html`<span class="small quiet">Over ${number(usage.attempts)} ended ${usage.attempts === 1 ? "attempt" : "attempts"}</span>`}>
      <${Meter} used=${usage.cpu_seconds} whole=${usage.core_seconds}
        text="Cores: ${share(usage.cpu_seconds, usage.core_seconds)} busy, ${duration(usage.cpu_seconds)} of the ${duration(usage.core_seconds)} held" />
      ${usage.peak_memory_bytes ? against("Peak memory", usage.peak_memory_bytes, job.memory_bytes, size) : html`<span class="small">Memory: too brief to measure</span>`}
      ${usage.gpu_seconds > 0 && usage.gpu_busy_seconds !== null && html`
        <${Meter} used=${usage.gpu_busy_seconds} whole=${usage.gpu_seconds} text="GPUs: ${share(usage.gpu_busy_seconds, usage.gpu_seconds)} busy" />`}
      ${job.started_at && against("Time", elapsed(job), job.runtime_seconds, duration)}
      ${advice.map((text) => html`<${Notice}>${text}<//>`)}
    <//>`;
}

function InstanceTimes({ job }) {
  const tasks = useAbout(job, ["tasks"], { every: SELDOM, query: { expand: true, limit: MOST_INSTANCES } });
  const series = [{ label: "Finished", tone: "good", style: "points" }, { label: "Failed", tone: "bad", style: "points" }];
  const x = { label: "Place in the job", show: number, steps: [1, 2, 5, 10, 20, 50, 100, 200] };
  const columns = (rows) => [rows.map((_, place) => place + 1), ...series.map(({ label }) => rows.map((row) => (row.state === label ? elapsed(row) : null)))];
  return html`
    <${Card} title="Time of each instance" aside=${tasks.data?.length === MOST_INSTANCES && html`<span class="small quiet">The first ${MOST_INSTANCES}</span>`}>
      <${Loaded} from=${tasks}>${(rows) => html`
        <${Chart} label="Time of each instance" series=${series} data=${columns(rows)} x=${x} show=${(value) => (value < 60 ? `${number(value, 3)}s` : duration(value))} height=${220} />`}
      <//>
    <//>`;
}

export function UseTab({ job }) {
  const isRunning = job.state === "Running";
  const { attempts } = job.usage;
  if (!isRunning && !attempts) return html`<${Card}><${Empty} title="The job has not used anything." /><//>`;
  return html`
    ${isRunning && (job.site ? html`<${Notice}>It runs at site ${job.site}. Its use is known when it ends.<//>` : html`<${Now} job=${job} />`)}
    ${attempts > 0 && html`
      <div class="columns">
        <${Totals} job=${job} />
        ${sum(Object.values(job.counts)) > 1 && html`<${InstanceTimes} job=${job} />`}
      </div>`}`;
}
