// The audit trail, newest first.

import { Filter } from "../../components/fields.js";
import { Card } from "../../components/page.js";
import { Pager, usePage } from "../../components/paged.js";
import { Empty, Loaded } from "../../components/status.js";
import { Table } from "../../components/table.js";
import { Badge, When } from "../../components/values.js";
import { changeQuery } from "../../lib/address.js";
import { useSettled } from "../../lib/live.js";
import { html } from "../../lib/ui.js";

const PAGE_ROWS = 50;

const COLUMNS = [
  { title: "Act", kind: "title", cell: (entry) => html`${entry.action} ${entry.refused && html`<${Badge} state="refused" tone="bad" />`}` },
  { title: "Time", kind: "state", cell: (entry) => html`<${When} time=${entry.at} exact />` },
  { title: "User", cell: (entry) => entry.user },
  { title: "From", cell: (entry) => entry.source },
  { title: "Target", cell: (entry) => entry.target },
  { title: "Detail", kind: "wide", cell: (entry) => entry.detail },
];

export function Audit({ query }) {
  const page = usePage(["audit"], { user: useSettled(query.user?.trim() ?? ""), limit: PAGE_ROWS }, query.page, 10);
  const filter = html`<${Filter} type="search" label="Only this user" value=${query.user} onChange=${(user) => changeQuery({ user, page: "" })} />`;
  return html`
    <${Card} title="Audit trail" aside=${filter}>
      <${Loaded} from=${page} keep>${({ rows, next }) => html`
        <${Table} label="Audit trail" columns=${COLUMNS} rows=${rows} empty=${html`<${Empty} title="Nothing is recorded." />`} />
        <${Pager} next=${next} first="Newest" later="Older" />`}
      <//>
    <//>`;
}
