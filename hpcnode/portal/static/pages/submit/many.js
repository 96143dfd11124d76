// How often the job's command runs: once, or for each index, combination or row.

import { useWork } from "../../components/action.js";
import { Chips, Field, FileButton } from "../../components/fields.js";
import { Failure } from "../../components/status.js";
import { Table } from "../../components/table.js";
import { route, upload } from "../../lib/api.js";
import { plural } from "../../lib/format.js";
import { html } from "../../lib/ui.js";

const KINDS = [["once", "Once"], ["sweep", "For each index"], ["grid", "For each combination"], ["rows", "For each row of a table"]];
const PREVIEW_ROWS = 3;

function Rows({ draft: { table }, change }) {
  const work = useWork();
  const read = ([file]) => work.start(async () => {
    const { rows } = await upload(route(["tables"], { name: file.name }), file);
    change({ table: { name: file.name, rows } });
  });
  const columns = Object.entries(table?.rows ?? {}).map(([name, values]) => ({ title: `{${name}}`, cell: (place) => values[place] }));
  const count = Object.values(table?.rows ?? {})[0]?.length ?? 0;
  return html`
    <div class="row">
      <${FileButton} label="Choose a table" accept=".csv,.tsv,.txt" onFiles=${read} />
      <span class="quiet">${table ? `${table.name}: ${plural(count, "row")}` : "CSV or TSV. In the command, {COLUMN} stands for a row's value."}</span>
    </div>
    <${Failure} error=${work.error} />
    <${Table} label="The table's first rows" columns=${columns} rows=${[...Array(Math.min(count, PREVIEW_ROWS)).keys()]} folds=${false} />`;
}

export function Many({ draft, change }) {
  const term = (key) => ({ value: draft.task[key], onChange: (text) => change({ task: { ...draft.task, [key]: text } }) });
  return html`
    <${Chips} label="How often" options=${KINDS} value=${draft.many} onChange=${(many) => change({ many })} />
    ${draft.many === "sweep" && html`
      <${Field} label="Indices" placeholder="1-100" help="In the command, {index} stands for each. 0-100:5 counts in fives." ...${term("sweep")} />`}
    ${draft.many === "grid" && html`
      <${Field} label="Parameters" type="lines" rows="3" placeholder=${"lr=0.1,0.01\nseed=1-3"}
        help="One a line. In the command, {lr} stands for each value of lr." ...${term("grid")} />`}
    ${draft.many === "rows" && html`<${Rows} draft=${draft} change=${change} />`}`;
}
