// What each instance was given and what it found, as a table and a plot.

import { Chart, COLOURS } from "../../components/chart.js";
import { Field } from "../../components/fields.js";
import { Card } from "../../components/page.js";
import { Empty, Loaded, Notice } from "../../components/status.js";
import { LongTable } from "../../components/table.js";
import { Badge } from "../../components/values.js";
import { changeQuery } from "../../lib/address.js";
import { getSome, route } from "../../lib/api.js";
import { number, shortened } from "../../lib/format.js";
import { useLoaded } from "../../lib/live.js";
import { html, useMemo } from "../../lib/ui.js";
import { paceOf } from "./follow.js";
import { columnsOf, sorted } from "./result-table.js";
import { taskAddress } from "./tasks.js";

const MOST_ROWS = 5000;
const PAGE_ROWS = 1000;
const LONGEST_CELL = 200;

const short = (value) => String(Number.isInteger(value) ? value : Number(value.toPrecision(6)));

function cellText(value) {
  if (typeof value === "number") return short(value);
  return shortened(typeof value === "string" ? value : JSON.stringify(value) ?? "", LONGEST_CELL);
}

const distinct = (column) => [...new Set(column.values.values())];

/** Numbers stand where they belong, and words at 0, 1, 2 and so on. */
function axisOf(column) {
  if (column.isNumeric) return { label: column.title, show: short, place: (row) => column.numbers.get(row) };
  const names = distinct(column);
  const places = new Map(names.map((name, place) => [name, place]));
  const steps = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000];
  return { label: column.title, show: (place) => cellText(names[place]).slice(0, 16), place: (row) => places.get(column.values.get(row)), steps, range: [-0.5, names.length - 0.5] };
}

function Plot({ rows, columns, query }) {
  const ys = columns.filter((column) => column.part === "result" && column.isNumeric);
  const groupings = columns.filter((column) => column.part === "params" && distinct(column).length <= COLOURS.length);
  const named = (among, title) => among.find((column) => column.title === title);
  const x = named(columns, query.x) ?? columns.find((column) => column.part === "params") ?? columns[0];
  const y = named(ys, query.y) ?? ys[0];
  const by = named(groupings, query.by);
  if (!y) return null;

  const axis = axisOf(x);
  const points = rows.filter((row) => x.values.has(row) && y.values.has(row))
    .map((row) => ({ x: axis.place(row), y: y.numbers.get(row), group: by?.values.get(row) }))
    .sort((one, other) => one.x - other.x);
  const groups = by ? distinct(by) : [undefined];
  const series = groups.map((group, place) => ({ label: by ? `${by.title}=${group}` : y.title, tone: COLOURS[place], style: "points" }));
  const data = [points.map((point) => point.x), ...groups.map((group) => points.map((point) => (point.group === group ? point.y : null)))];
  const choice = (label, key, chosen, among, ...first) => html`
    <${Field} label=${label} value=${chosen?.title} options=${[...first, ...among.map((column) => column.title)]} onChange=${(title) => changeQuery({ [key]: title })} />`;
  return html`
    <${Card} title="Plot">
      <div class="fields narrow">
        ${choice("Up", "y", y, ys)}${choice("Across", "x", x, columns)}
        ${groupings.length > 0 && choice("Colour by", "by", by, groupings, ["", "Nothing"])}
      </div>
      <${Chart} label="${y.title} against ${x.title}" series=${series} data=${data} x=${axis} yLabel=${y.title} show=${short} height=${300} />
    <//>`;
}

function Results({ job, rows, isCut, query }) {
  const columns = useMemo(() => columnsOf(rows), [rows]);
  const sort = { title: query.sort, falls: query.order === "falling" };
  const ordered = useMemo(() => {
    const own = { values: new Map(rows.map((row) => [row, row[sort.title]])), numbers: new Map() };
    const column = ["state", "problem"].includes(sort.title) ? own : columns.find(({ title }) => title === sort.title);
    return column ? sorted(rows, column, sort.falls) : rows;
  }, [columns, sort.title, sort.falls]);
  const hasProblems = rows.some((row) => row.problem);
  if (columns.length === 1 && !hasProblems) {
    return html`
      <${Card}>
        <${Empty} title="There are no results.">
          <span>A task leaves one by writing a JSON object to a file:</span>
          <code>${`echo '{"loss": 0.5}' > "$HPCNODE_RESULT"`}</code>
        <//>
      <//>`;
  }
  const hasOneTask = rows.every((row) => row.task_id === rows[0].task_id);
  const label = (row) => [!hasOneTask || row.index === null ? row.task_id : null, row.index].filter((part) => part !== null).join(".");
  const shown = [
    { title: "index", cell: (row) => html`<a href=${taskAddress({ job_id: job.id, id: row.task_id, index: row.index })}>${label(row)}</a>` },
    { title: "state", cell: (row) => html`<${Badge} state=${row.state} />` },
    ...columns.slice(1).map(({ title, values, isNumeric }) => ({ title, kind: isNumeric ? "number" : null, cell: (row) => cellText(values.get(row)) })),
    hasProblems && { title: "problem", cell: (row) => row.problem },
  ];
  return html`
    ${isCut && html`<${Notice}>The table and the plot have the first ${number(rows.length)} instances. The CSV file has them all.<//>`}
    <div class="columns">
      <${Card} title="Results" aside=${html`<a class="button" href=${route(["jobs", job.id, "results.csv"])} download="job-${job.id}-results.csv">Download CSV</a>`}>
        <${LongTable} label="Results" columns=${shown} rows=${ordered} step=${25} folds=${false} sort=${sort}
          onSort=${({ title, falls }) => changeQuery({ sort: title, order: falls && "falling" })} />
      <//>
      <${Plot} rows=${rows} columns=${columns} query=${query} />
    </div>`;
}

export function ResultsTab({ job, query }) {
  const url = route(["jobs", job.id, "results"], { limit: PAGE_ROWS });
  const results = useLoaded(url, (signal) => getSome(url, MOST_ROWS, signal), paceOf(job, 10));
  return html`<${Loaded} from=${results}>${({ rows, next }) => html`<${Results} job=${job} rows=${rows} isCut=${Boolean(next)} query=${query} />`}<//>`;
}
