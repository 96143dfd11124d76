// A browser's tab for one terminal, desktop or notebook. It waits for the job, and says why that ended.

import { Failure, Loaded, Notice } from "../../components/status.js";
import { Badge } from "../../components/values.js";
import { address, currentAddress } from "../../lib/address.js";
import { get, post, route } from "../../lib/api.js";
import { OFTEN, ONCE, SELDOM, useLive, useLoaded } from "../../lib/live.js";
import { changed } from "../../lib/signals.js";
import { applyTheme } from "../../lib/theme.js";
import { html, render, useEffect, useState } from "../../lib/ui.js";
import { Desktop } from "./desktop.js";
import { KINDS } from "./kinds.js";
import { Terminal } from "./terminal.js";

const RETRY_MILLISECONDS = 1000;

/** It is served from another origin, so this tab goes there. */
function Notebook({ job, onEnd }) {
  const [port, setPort] = useState();
  useEffect(() => {
    post(route(["jobs", job.id, "notebook"])).then((opened) => {
      setPort(opened.port);
      location.replace(`${location.protocol}//${location.hostname}:${opened.port}${opened.path}`);
    }, onEnd);
  }, []);
  return html`
    <main>
      <${Notice}>
        <strong>Starting JupyterLab…</strong>
        ${port && html`<span>It is on port ${port}. If nothing comes, a firewall or your SSH tunnel does not let that through.</span>`}
      <//>
    </main>`;
}

const VIEWS = { notebook: Notebook, terminal: Terminal, desktop: Desktop };

function Ended({ job }) {
  const failures = useLive(job.state === "Failed" ? route(["jobs", job.id, "failures"]) : null, ONCE).data;
  const said = failures?.[0]?.error_tail;
  return html`
    <${Notice} tone=${job.state === "Failed" ? "bad" : "active"}><strong>The job has ended.</strong><span>${job.message}</span><//>
    ${said && html`<pre>${said}</pre>`}
    <div class="row"><a class="button" href="/#/interactive">Start another</a></div>`;
}

/** A terminal's last words stay in view after it has ended. */
function Connected({ job, View, query }) {
  const [{ tries, ending }, setState] = useState({ tries: 0 });
  const again = () => setState({ tries: tries + 1 });

  function onEnd(error) {
    changed.send();
    if (/ yet\.$/.test(error.message)) setTimeout(again, RETRY_MILLISECONDS); // It is still starting.
    else setState({ tries, ending: error });
  }

  const isRunning = job.state === "Running";
  return html`
    ${!isRunning && html`<main><${Ended} job=${job} /></main>`}
    ${isRunning && ending && html`<main><${Failure} error=${ending}><button onClick=${again}>Connect again</button><//></main>`}
    ${(View === Terminal || (isRunning && !ending)) && html`<${View} key=${tries} job=${job} query=${query} onEnd=${onEnd} />`}`;
}

function Body({ job, View, query }) {
  const [hasRun, setHasRun] = useState(false);
  if (job.state === "Running" && !hasRun) setHasRun(true);
  if (job.ended_at ? hasRun : job.state === "Running") return html`<${Connected} job=${job} View=${View} query=${query} />`;
  if (job.ended_at) return html`<main><${Ended} job=${job} /></main>`;
  return html`<main><${Notice} tone="warn"><strong>This opens when the job starts.</strong><span>${job.message}</span><//></main>`;
}

function Window({ path: [kind, id = ""], query }) {
  const url = route(["jobs", id]);
  const [every, setEvery] = useState(1);
  const job = useLoaded(url, async (signal) => {
    const view = await get(url, signal);
    setEvery(view.ended_at ? SELDOM : view.started_at ? OFTEN : 1);
    return view;
  }, every);
  const title = `${KINDS[kind].title} in job ${id}`;
  document.title = `${title} · hpcnode`;
  return html`
    <header class="row spread">
      <div class="row"><h1>${title}</h1>${job.data && html`<${Badge} state=${job.data.state} />`}</div>
      <a href="/${address(["jobs", id])}">${job.error?.status === 401 ? "Sign in" : "The job's page"}</a>
    </header>
    ${job.data ? html`<${Body} job=${job.data} View=${VIEWS[kind]} query=${query} />` : html`<main><${Loaded} from=${job} /></main>`}`;
}

const asked = currentAddress();
addEventListener("hashchange", () => location.reload());
applyTheme();
if (Object.hasOwn(VIEWS, asked.path[0])) render(html`<${Window} ...${asked} />`, document.getElementById("window"));
else location.replace("/#/interactive");
