// The navigation, and the page that the address names.

import { Icon } from "./components/icons.js";
import { Heading } from "./components/page.js";
import { Empty, Failure, Notice } from "./components/status.js";
import { address, useAddress } from "./lib/address.js";
import { get, route } from "./lib/api.js";
import { useLoaded } from "./lib/live.js";
import { html, useEffect, useErrorBoundary, useRef } from "./lib/ui.js";
import { useViewer, Viewer } from "./lib/viewer.js";
import { AccountPage } from "./pages/account.js";
import { AdminPage } from "./pages/admin/page.js";
import { ClusterPage } from "./pages/cluster/page.js";
import { InteractivePage } from "./pages/interactive/page.js";
import { JobPage } from "./pages/job/page.js";
import { JobsPage } from "./pages/jobs.js";
import { NodePage } from "./pages/node.js";
import { NodesPage } from "./pages/nodes.js";
import { SitesPage } from "./pages/sites.js";
import { SubmitPage } from "./pages/submit/page.js";
import { UsagePage } from "./pages/usage.js";

const NOTICE_SECONDS = 10;
const PATIENCE_MILLISECONDS = 20_000; // or a page whose requests hang would pass for a fresh one

// By the first part of the address. `item` is the page for /NAME/SOMETHING.
const SECTIONS = [
  { name: "", title: "Cluster", icon: "cluster", page: ClusterPage },
  { name: "jobs", title: "Jobs", icon: "jobs", page: JobsPage, item: JobPage },
  { name: "submit", title: "Submit", icon: "submit", page: SubmitPage },
  { name: "interactive", title: "Interactive", icon: "interactive", page: InteractivePage },
  { name: "usage", title: "Usage", icon: "usage", page: UsagePage },
  { name: "sites", title: "Sites", icon: "sites", page: SitesPage },
  { name: "admin", title: "Admin", icon: "admin", page: AdminPage, isForStaff: true },
  { name: "nodes", under: "", page: NodesPage, item: NodePage },
  { name: "account", page: AccountPage },
];

function NoSuchPage() {
  return html`
    <${Heading} title="No such page" />
    <${Empty} title="Nothing has this address."><a href="#/">Go to the cluster</a><//>`;
}

/** A fault in one page leaves the way to the others open. */
function Guarded({ children }) {
  const [error] = useErrorBoundary((fault) => console.error(fault));
  if (!error) return children;
  const failure = { message: "This page met a fault of its own.", remedy: `Reload it. If that does not help, report this: ${error}` };
  return html`<${Failure} error=${failure} />`;
}

function TopBar({ current }) {
  const viewer = useViewer();
  const mark = (name) => (name === current ? "page" : null);
  return html`
    <header class="top">
      <a class="brand" href="#/"><img src="/static/icon.svg" width="22" height="22" alt="" /><span>${viewer.cluster}</span></a>
      <nav aria-label="Main">
        ${SECTIONS.filter((section) => section.title && (viewer.isStaff || !section.isForStaff)).map((section) => html`
          <a href=${address([section.name])} aria-current=${mark(section.name)}><${Icon} name=${section.icon} />${section.title}</a>`)}
      </nav>
      <a class="account" href="#/account" aria-current=${mark("account")} aria-label="Account of ${viewer.user}">
        <${Icon} name="account" /><span>${viewer.user}</span>
      </a>
    </header>`;
}

function Page({ outage, notice }) {
  const { path: [name = "", ...path], query } = useAddress();
  const section = SECTIONS.find((each) => each.name === name);
  const Shown = (path.length && section?.item) || section?.page || NoSuchPage;
  const place = `${name}/${section?.item ? path[0] : ""}`; // a page's tabs are all one place
  const main = useRef();
  const lastPlace = useRef(place);

  useEffect(() => {
    if (lastPlace.current === place) return;
    lastPlace.current = place;
    scrollTo(0, 0);
    main.current.focus({ preventScroll: true });
  }, [place]);

  return html`
    <button class="skip" onClick=${() => main.current.focus()}>Skip to the page</button>
    <${TopBar} current=${section?.under ?? name} />
    <main ref=${main} tabindex="-1">
      ${outage && html`<${Notice} tone="bad"><strong>${outage.message}</strong> What you see may be old. This page keeps trying.<//>`}
      ${notice && html`<${Notice} tone="warn">${notice}<//>`}
      <${Guarded} key=${place}><${Shown} path=${path} query=${query} /><//>
    </main>`;
}

export function Frame({ session }) {
  const ask = (signal) => get(route(["overview"]), AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MILLISECONDS)]));
  const { data, error } = useLoaded("overview", ask, NOTICE_SECONDS);
  const { notice = "", faults = [] } = data ?? {};
  return html`
    <${Viewer.Provider} value=${{ ...session, notice, faults }}>
      <${Page} outage=${error} notice=${notice} />
    <//>`;
}
