// Reservations and maintenance windows.

import { Action } from "../../components/action.js";
import { Card } from "../../components/page.js";
import { Empty, Loaded } from "../../components/status.js";
import { LongTable } from "../../components/table.js";
import { Badge, Links, When } from "../../components/values.js";
import { post, route, send } from "../../lib/api.js";
import { duration, listOf, plural, some } from "../../lib/format.js";
import { useLive } from "../../lib/live.js";
import { html } from "../../lib/ui.js";
import { useViewer } from "../../lib/viewer.js";
import { showWarnings } from "../job/verbs.js";

const FIELDS = [
  { name: "name", label: "Name", required: true },
  { name: "who", label: "For", help: "Users, @groups or project:NAME. Empty is maintenance." },
  { name: "start", type: "datetime-local", label: "Start", help: "Empty is now." },
  { name: "duration", label: "Duration", required: true, help: "Such as 4h or 2d." },
  { name: "holds", label: "Holds", initial: "all", options: [["all", "Every node"], ["nodes", "Some nodes"], ["cores", "Some cores"]] },
  { name: "nodes", label: "Nodes", required: true, help: "With commas between.", when: ({ holds }) => holds === "nodes" },
  { name: "cores", type: "number", min: 1, label: "Cores", required: true, when: ({ holds }) => holds === "cores" },
  { name: "every", label: "Repeats", options: [["", "Never"], ["day", "Every day"], ["week", "Every week"]] },
];

async function add(values) {
  const held = { all: { all_nodes: true }, nodes: { nodes: listOf(values.nodes) }, cores: { cores: Number(values.cores) } };
  showWarnings(await post(route(["reservations"]), {
    name: values.name.trim(),
    duration: values.duration,
    start: values.start ? new Date(values.start).toISOString() : undefined,
    who: listOf(values.who),
    every: values.every || undefined,
    zone: values.every ? Intl.DateTimeFormat().resolvedOptions().timeZone : undefined,
    ...held[values.holds],
  }));
  return `Reserved ${values.name}.`;
}

function Remove({ name }) {
  const remove = () => send("DELETE", route(["reservations", name])).then(() => `Removed ${name}.`);
  return html`<div class="row"><${Action} label="Remove" title="Remove ${name}" text="Its waiting jobs become ordinary ones." danger run=${remove} /></div>`;
}

const COLUMNS = [
  { title: "Name", kind: "title", cell: (each) => each.name },
  { title: "State", kind: "state", cell: (each) => html`<${Badge} state=${each.active ? "on now" : "planned"} tone=${each.active ? "other" : "idle"} />` },
  { title: "Start", cell: (each) => html`<${When} time=${each.start} exact />` },
  { title: "Lasts", cell: (each) => duration(each.duration_seconds) + (each.every ? `, every ${each.every}` : "") },
  { title: "Holds", cell: (each) => (each.all_nodes ? "every node" : `${plural(each.cores, "core")} of ${some(each.nodes, 4)}`) },
  { title: "For", cell: (each) => (each.maintenance ? "maintenance" : each.who.join(", ")) },
  { title: "Overlapping jobs", cell: ({ overlapping_jobs: jobs }) => jobs.length > 0 && html`<${Links} to="jobs" names=${jobs} most=${4} />` },
];

export function Reservations() {
  const { is_admin: isAdmin } = useViewer();
  const columns = [...COLUMNS, isAdmin && { kind: "verbs", cell: ({ name }) => html`<${Remove} name=${name} />` }];
  const empty = html`<${Empty} title="Nothing is reserved.">Set nodes aside for a class, a deadline or maintenance.<//>`;
  return html`
    <${Card} title="Reservations" aside=${isAdmin && html`<${Action} label="Reserve" title="New reservation" fields=${FIELDS} run=${add} />`}>
      <${Loaded} from=${useLive(route(["reservations"]), 10)}>${(rows) => html`
        <${LongTable} label="Reservations" columns=${columns} rows=${rows} keyOf=${(each) => each.name} empty=${empty} />`}
      <//>
    <//>`;
}
