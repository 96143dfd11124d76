// The files that a job's tasks brought back.

import { Card } from "../../components/page.js";
import { Pager, usePage } from "../../components/paged.js";
import { Empty, Loaded } from "../../components/status.js";
import { LongTable } from "../../components/table.js";
import { route } from "../../lib/api.js";
import { size } from "../../lib/format.js";
import { html } from "../../lib/ui.js";
import { paceOf } from "./follow.js";
import { hasEnded } from "./verbs.js";

export function FilesTab({ job, query }) {
  const page = usePage(["jobs", job.id, "files"], {}, query.page, paceOf(job, 10));
  const link = (file) => html`<a href=${route(["jobs", job.id, "files", file.digest], { name: file.path })} download>${file.path}</a>`;
  const columns = [
    { title: "File", kind: "title", cell: link },
    { title: "Task", cell: (file) => `${file.task_id}${file.index === null ? "" : `.${file.index}`}` },
    { title: "Size", kind: "number", cell: (file) => size(file.size) },
  ];
  const all = html`<a class="button" href=${route(["jobs", job.id, "files.zip"])} download>Download all</a>`;
  const empty = html`
    <${Empty} title=${hasEnded(job) ? "The job brought no files back." : "No files yet."}>
      Those named under “Files to bring back” appear here as each task ends. Others stay in the job's folder.
    <//>`;
  return html`
    <${Card} title="Files" aside=${page.data?.rows.length > 1 && all}>
      <${Loaded} from=${page}>${({ rows, next }) => html`
        <${LongTable} label="Files" columns=${columns} rows=${rows} empty=${empty} />
        <${Pager} next=${next} />`}
      <//>
    <//>`;
}
