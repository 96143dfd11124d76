// The notice, the parameters, and the variables that every task gets.

import { Action } from "../../components/action.js";
import { Filter } from "../../components/fields.js";
import { Card } from "../../components/page.js";
import { Empty, Loaded } from "../../components/status.js";
import { Table } from "../../components/table.js";
import { changeQuery } from "../../lib/address.js";
import { route, send } from "../../lib/api.js";
import { SELDOM, useLive } from "../../lib/live.js";
import { html } from "../../lib/ui.js";
import { useViewer } from "../../lib/viewer.js";

function NoticeCard() {
  const { notice } = useViewer();
  const put = ({ text = "" }) => send("PUT", route(["notice"]), { text }).then(() => (text ? "The notice is up." : "Cleared the notice."));
  const verbs = html`
    <div class="row">
      <${Action} label="Set notice" title="Set the notice" fields=${[{ name: "text", label: "Text", initial: notice, required: true, whole: true }]} run=${put} />
      ${notice && html`<${Action} label="Clear" run=${put} />`}
    </div>`;
  return html`<${Card} title="Notice" aside=${verbs}><p class="quiet">${notice || "A line that everyone sees here, and when they submit."}</p><//>`;
}

/** Names with their values. `emptyMeans` says what an empty value does. */
function Values({ label, path, wanted = "", emptyMeans, empty }) {
  function row([name, value]) {
    const text = String(value ?? "");
    const set = (values) => send("PATCH", route([path]), { [name]: values.value }).then(() => `Changed ${name}.`);
    const fields = [{ name: "value", label: "Value", initial: text, help: emptyMeans, whole: true }];
    return { name, text, verb: html`<div class="row"><${Action} label="Change" title="Change ${name}" fields=${fields} run=${set} /></div>` };
  }
  const columns = [
    { title: "Name", cell: ({ name }) => html`<code>${name}</code>` },
    { title: "Value", kind: "wide", cell: ({ text }) => text },
    { kind: "verbs", cell: ({ verb }) => verb },
  ];
  return html`
    <${Loaded} from=${useLive(route([path]), SELDOM)}>${(values) => html`
      <${Table} label=${label} columns=${columns} folds=${false} keyOf=${({ name }) => name} empty=${html`<${Empty} title=${empty} />`}
        rows=${Object.entries(values).filter(([name]) => name.includes(wanted)).map(row)} />`}
    <//>`;
}

function AddVariable() {
  const add = ({ name, value }) => send("PATCH", route(["variables"]), { [name.trim()]: value }).then(() => `Set ${name}.`);
  const fields = [{ name: "name", label: "Name", required: true }, { name: "value", label: "Value", required: true }];
  return html`<${Action} label="Add" title="Add a variable" fields=${fields} run=${add} />`;
}

export function Settings({ query: { search = "" } }) {
  return html`
    <div class="columns">
      <div class="stack">
        <${NoticeCard} />
        <${Card} title="Variables of every task" aside=${html`<${AddVariable} />`}>
          <${Values} label="Variables" path="variables" emptyMeans="Empty removes it." empty="There are none." />
        <//>
      </div>
      <${Card} title="Parameters" aside=${html`<${Filter} type="search" label="Find a parameter" value=${search} onChange=${(text) => changeQuery({ search: text })} />`}>
        <${Values} label="Parameters" path="params" wanted=${search.trim().toLowerCase().replaceAll(" ", "_")}
          emptyMeans="Empty goes back to the configuration file's." empty="No parameter matches." />
      <//>
    </div>`;
}
