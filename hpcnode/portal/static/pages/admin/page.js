// Administration. Operators get the parts that they may use.

import { Heading, Tabs } from "../../components/page.js";
import { Empty } from "../../components/status.js";
import { address } from "../../lib/address.js";
import { html } from "../../lib/ui.js";
import { useViewer } from "../../lib/viewer.js";
import { Faults } from "../cluster/page.js";
import { NodeList } from "../nodes.js";
import { Sites } from "../sites.js";
import { Audit } from "./audit.js";
import { Reservations } from "./reservations.js";
import { Settings } from "./settings.js";
import { AllTokens } from "./tokens.js";
import { Users } from "./users.js";

const TABS = [
  { name: "nodes", title: "Nodes", view: NodeList, isForOperators: true },
  { name: "reservations", title: "Reservations", view: Reservations, isForOperators: true },
  { name: "users", title: "Users", view: Users, isForOperators: true },
  { name: "tokens", title: "Tokens", view: AllTokens },
  { name: "sites", title: "Sites", view: Sites },
  { name: "settings", title: "Settings", view: Settings },
  { name: "audit", title: "Audit", view: Audit },
];

export function AdminPage({ path: [name = "nodes"], query }) {
  const viewer = useViewer();
  const tabs = TABS.filter((tab) => viewer.is_admin || (viewer.isStaff && tab.isForOperators));
  const tab = tabs.find((each) => each.name === name);
  return html`
    <${Heading} title="Administration" />
    ${viewer.isStaff && html`
      <${Faults} />
      <${Tabs} label="Parts of administration" tabs=${tabs} current=${tab} href=${(each) => address(["admin", each.name])} />`}
    ${tab
      ? html`<${tab.view} query=${query} />`
      : html`<${Empty} title=${viewer.is_admin ? "Administration has no such part." : "This is for administrators."} />`}`;
}
