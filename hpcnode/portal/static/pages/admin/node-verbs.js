// What staff can do to one node or to several.

import { Action } from "../../components/action.js";
import { go } from "../../lib/address.js";
import { forEach, post, route } from "../../lib/api.js";
import { plural } from "../../lib/format.js";
import { html } from "../../lib/ui.js";
import { useViewer } from "../../lib/viewer.js";

export const LIFETIME = { name: "ttl", label: "Good for", initial: "1d", required: true, help: "Such as 1h or 7d." };

const isIn = (...states) => (node) => states.includes(node.state);

const VERBS = [
  { name: "approve", label: "Approve", done: "Approved", primary: true, suits: isIn("Pending") },
  {
    name: "pause", label: "Pause", done: "Paused", isForOperators: true, suits: isIn("Ready", "Unreachable"),
    text: "Running jobs go on, and no more start.",
    fields: [{ name: "reason", label: "Reason", help: "Shown beside the node.", whole: true }],
  },
  { name: "resume", label: "Resume", done: "Resumed", isForOperators: true, suits: isIn("Paused") },
  { name: "reboot", label: "Reboot", done: "Will reboot", suits: isIn("Ready", "Paused"), text: "Each reboots once its jobs have ended." },
  { name: "remove", label: "Remove", done: "Removed", danger: true, suits: () => true, text: "What runs there is given up. A removed node needs a new token to come back." },
];

export function NodeVerbs({ nodes }) {
  const viewer = useViewer();
  return VERBS.filter((verb) => viewer.is_admin || (viewer.isStaff && verb.isForOperators)).map(({ name, done, suits, ...verb }) => {
    const suited = nodes.filter(suits);
    if (!suited.length) return null;
    const what = suited.length === 1 ? suited[0].name : plural(suited.length, "node");
    async function run(values) {
      await forEach(suited, (node) => post(route(["nodes", node.name, name]), values));
      if (name === "remove" && location.hash.startsWith("#/nodes/")) go(["nodes"]);
      return `${done}: ${what}.`;
    }
    return html`<${Action} key=${name} ...${verb} title=${verb.text && `${verb.label} ${what}`} run=${run} />`;
  });
}

export function AddNode() {
  async function makeToken({ ttl, approve }) {
    const { token } = await post(route(["tokens", "node"]), { ttl, approve });
    return { text: "Run this as root on each new machine.", secret: `hpcnode service install compute --join ${token}` };
  }
  const fields = [LIFETIME, { name: "approve", type: "checkbox", initial: false, label: "Ready at once", help: "Otherwise each waits here for your approval." }];
  return html`<${Action} label="Add a node" title="Add a node" fields=${fields} run=${makeToken} />`;
}
