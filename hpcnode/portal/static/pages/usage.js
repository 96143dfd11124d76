// What has been used, and how much the limits leave.

import { Bar, Meter } from "../components/bars.js";
import { Chart } from "../components/chart.js";
import { Chips, Filter } from "../components/fields.js";
import { Card, Heading } from "../components/page.js";
import { Empty, Loaded } from "../components/status.js";
import { LongTable } from "../components/table.js";
import { changeQuery } from "../lib/address.js";
import { route } from "../lib/api.js";
import { duration, moment, now, number, seconds, size, sum, words } from "../lib/format.js";
import { SELDOM, useLive, useSettled } from "../lib/live.js";
import { html } from "../lib/ui.js";
import { useViewer } from "../lib/viewer.js";

const GROUPINGS = ["user", "group", "project", "node", "site"].map((name) => [name, `By ${name}`]);
const PERIODS = [["1d", "Last day"], ["7d", "Last week"], ["30d", "Last 30 days"], ["365d", "Last year"], ["all", "All time"], ["dates", "Between dates"]];
const NEARLY_ALL = 0.8;

// Times are counted in these steps since 1970.
const STEPS = {
  hour: { length: 3600, label: "Hour", steps: [1, 2, 3, 6, 12, 24, 48], parts: { weekday: "short", hour: "2-digit", minute: "2-digit", hourCycle: "h23" } },
  day: { length: 86400, label: "Day (UTC)", steps: [1, 2, 7, 14, 30, 60, 120, 365, 730], parts: { month: "short", day: "numeric", timeZone: "UTC" } },
};

const hours = (length) => number(length / 3600, length < 36_000 ? 3 : 0);

function LimitUse({ limit }) {
  const meters = Object.entries(limit.limits).map(([key, most]) => {
    if (key === "runtime") return html`<span class="small">Time limit of a job: at most ${duration(most)}</span>`;
    const [used, show] = [limit.used[key] ?? 0, key === "memory" ? size : number];
    const tone = used >= most ? "bad" : used >= most * NEARLY_ALL ? "warn" : "active";
    return html`<${Meter} used=${used} whole=${most} tone=${tone} text="${words(key)}: ${show(used)} of ${show(most)}" />`;
  });
  return html`<div class="stack tight">${meters}</div>`;
}

function Limits({ isForAll }) {
  const { user, isStaff } = useViewer();
  const limits = useLive(route(["limits"], { user: isForAll ? "" : user }), 10);
  const columns = [
    { title: "Limit", kind: "title", cell: (limit) => limit.name },
    { title: "For", cell: (limit) => limit.user ?? `${limit.who.join(", ")}${limit.per === "all" ? " together" : ", each"}` },
    { title: "Hours renew", cell: (limit) => limit.period_ends && moment(limit.period_ends) },
    { title: "Use", kind: "wide", cell: (limit) => html`<${LimitUse} limit=${limit} />` },
  ];
  const whose = isStaff && html`
    <${Chips} label="Whose limits" options=${[["", "Mine"], ["all", "Everyone's"]]} value=${isForAll ? "all" : ""} onChange=${(value) => changeQuery({ limits: value })} />`;
  return html`
    <${Card} title=${isForAll ? "Limits" : "Your limits"} aside=${whose}>
      <${Loaded} from=${limits} keep>${(rows) => html`
        <${LongTable} label="Limits" columns=${columns} rows=${rows} step=${20} empty=${html`<${Empty} title=${isForAll ? "No limits are set." : "No limit binds you."} />`} />`}
      <//>
    <//>`;
}

/** A bar for each hour or day. Times in which nothing ran have no row, but keep their place. */
function OverTime({ filters, period }) {
  const days = parseInt(period, 10);
  const by = days <= 7 ? "hour" : "day";
  const { length, parts, ...axis } = STEPS[by];
  const rows = useLive(route(["usage"], { ...filters, by }), SELDOM).data;
  if (!rows?.length) return null;
  const stepOf = (time) => Math.floor(seconds(time) / length);
  const found = new Map(rows.map((row) => [stepOf(row.key), row]));
  const first = stepOf(days ? now() - days * STEPS.day.length : rows[0].key);
  const last = Math.max(stepOf(rows.at(-1).key), period === "dates" ? 0 : stepOf(now()));
  const steps = Array.from({ length: last - first + 1 }, (_, place) => first + place);
  const year = steps.length > 400 ? { year: "numeric" } : {};
  const x = { ...axis, year, show: (step) => new Date(step * length * 1000).toLocaleString(undefined, { ...parts, ...year }) };
  const chart = (yLabel, ...series) => html`
    <${Chart} label="${yLabel} by ${by}" yLabel=${yLabel} x=${x} height=${240} show=${(value) => number(value, value < 1 ? 4 : 1)}
      series=${series.map((each) => ({ ...each, style: "bars" }))}
      data=${[steps, ...series.map(({ key }) => steps.map((step) => (found.get(step)?.[key] ?? 0) / 3600))]} />`;
  return html`
    ${chart("Core hours", { key: "core_seconds", label: "Held", tone: "quiet" }, { key: "cpu_seconds", label: "Busy" })}
    ${rows.some((row) => row.gpu_seconds > 0) && chart("GPU hours", { key: "gpu_seconds", label: "Held", tone: "other" })}`;
}

function UsageTable({ rows, by }) {
  const most = Math.max(0, ...rows.map((row) => row.core_seconds));
  const bar = ({ core_seconds: held, cpu_seconds: busy }) => html`
    <${Bar} parts=${[["active", Math.min(busy, held)], ["idle", held - busy]]} whole=${most} label="${hours(held)} core hours held, ${hours(busy)} busy" />`;
  const columns = [
    { title: words(by), kind: "title", cell: (row) => row.key || "(none)" },
    { title: "Held, and of that busy", kind: "wide", cell: (row) => html`<div class="usage-bar">${bar(row)}</div>` },
    { title: "Core hours", kind: "number", cell: (row) => hours(row.core_seconds) },
    { title: "Busy", kind: "number", cell: (row) => row.core_seconds > 0 && `${Math.round((100 * row.cpu_seconds) / row.core_seconds)}%` },
    sum(rows.map((row) => row.gpu_seconds)) > 0 && { title: "GPU hours", kind: "number", cell: (row) => hours(row.gpu_seconds) },
    { title: "Jobs", kind: "number", cell: (row) => number(row.jobs) },
    { title: "Peak memory", kind: "number", cell: (row) => row.peak_memory_bytes > 0 && size(row.peak_memory_bytes) },
  ];
  const ordered = rows.toSorted((one, other) => other.core_seconds - one.core_seconds);
  return html`<${LongTable} label="Usage" columns=${columns} rows=${ordered} step=${25} empty=${html`<${Empty} title="Nothing ran in that time." />`} />`;
}

/** Dates are whole days in the browser's time zone. */
function boundsOf({ period = "30d", from, to }) {
  const at = (date, time) => (Date.parse(`${date}T${time}`) ? new Date(`${date}T${time}`).toISOString() : "");
  if (period === "dates") return { since: at(from, "00:00"), until: at(to, "23:59") };
  return { since: period === "all" ? "" : period };
}

export function UsagePage({ query }) {
  const { by = "user", period = "30d" } = query;
  const filters = { by, ...boundsOf(query), user: useSettled(query.user ?? ""), project: useSettled(query.project ?? "") };
  const usage = useLive(route(["usage"], filters), SELDOM);
  const filter = (key, value = query[key]) => ({ value, onChange: (text) => changeQuery({ [key]: text }) });
  return html`
    <${Heading} title="Usage and limits" />
    <${Limits} isForAll=${query.limits === "all"} />
    <${Card} title="Usage" aside=${html`<a class="button" href=${route(["usage.csv"], filters)} download="usage.csv">Download CSV</a>`}>
      <div class="filters">
        <${Filter} label="Grouping" options=${GROUPINGS} ...${filter("by", by)} />
        <${Filter} label="Period" options=${PERIODS} ...${filter("period", period)} />
        ${period === "dates" && html`<${Filter} type="date" label="From" ...${filter("from")} /><${Filter} type="date" label="To" ...${filter("to")} />`}
        <${Filter} label="User" ...${filter("user")} />
        <${Filter} label="Project" ...${filter("project")} />
      </div>
      <${OverTime} filters=${filters} period=${period} />
      <${Loaded} from=${usage} keep>${(rows) => html`<${UsageTable} rows=${rows} by=${by} />`}<//>
    <//>`;
}
