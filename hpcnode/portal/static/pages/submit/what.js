// What the job runs: a command, a script, an application or a job file.

import { useWork } from "../../components/action.js";
import { Chips, Field, FileButton } from "../../components/fields.js";
import { Failure } from "../../components/status.js";
import { route, upload } from "../../lib/api.js";
import { plural, size } from "../../lib/format.js";
import { ONCE, useLive } from "../../lib/live.js";
import { html } from "../../lib/ui.js";
import { showWarnings } from "../job/verbs.js";

const SCRIPT_BYTES = 4 << 20;

function Command({ draft, change }) {
  return html`
    <${Field} label="Command" type="lines" rows="3" placeholder="python3 train.py --epochs 10" value=${draft.command}
      help="As you would type it in a shell. It starts in your home folder." onChange=${(command) => change({ command })} />`;
}

function Arguments({ draft, change, help }) {
  return html`<${Field} label="Arguments" class="mono" help=${help} value=${draft.words} onChange=${(words) => change({ words })} />`;
}

function Script({ draft, change }) {
  const work = useWork();
  const read = ([file]) => work.start(async () => {
    if (file.size > SCRIPT_BYTES) throw new Error(`${file.name} has more than ${size(SCRIPT_BYTES)}, so it is hardly a script.`);
    change({ script: (await file.text()).replaceAll("\r\n", "\n"), scriptName: file.name });
  });
  return html`
    <${Field} label="Script" type="lines" rows="8" placeholder="#!/bin/bash" value=${draft.script} onChange=${(script) => change({ script })} />
    <div class="row"><${FileButton} label="Read it from a file" onFiles=${read} /></div>
    <${Failure} error=${work.error} />
    <${Arguments} draft=${draft} change=${change} help="Optional. Put quotes round one that has spaces." />`;
}

function Application({ draft, change, apps }) {
  const app = apps.find(({ name }) => name === draft.app);
  const files = (verb, names) => (names.length ? `It ${verb} ${names.join(", ")}.` : "");
  const help = app && [app.description, files("reads", [...app.inputs, ...app.both]), files("writes", [...app.outputs, ...app.both])].join(" ");
  return html`
    <${Field} label="Application" options=${[["", "Choose one"], ...new Set(apps.map(({ name }) => name))]} help=${help}
      value=${draft.app} onChange=${(name) => change({ app: name })} />
    <${Arguments} draft=${draft} change=${change} help="Usually the name of an input file, which you add below." />`;
}

function JobFile({ draft, change }) {
  const work = useWork();
  const read = ([file]) => work.start(async () => {
    const { job } = showWarnings(await upload(route(["job-files"], { name: file.name }), file));
    change({ file: { name: file.name, job } });
  });
  return html`
    <div class="row">
      <${FileButton} label="Choose a job file" accept=".toml,.xml" onFiles=${read} />
      <span class="quiet">${draft.file ? `${draft.file.name}: ${plural(draft.file.job.task?.length ?? 0, "task")}` : "TOML or XML, with any number of tasks."}</span>
    </div>
    <${Failure} error=${work.error} />`;
}

export function What({ draft, change }) {
  const apps = (useLive(route(["apps"]), ONCE).data ?? []).filter((app) => app.allowed);
  // What arrives late comes last, so that no button moves under the pointer.
  const kinds = [["command", "A command"], ["script", "A script"], ["file", "A job file"], apps.length > 0 && ["app", "An application"]];
  const Part = { command: Command, script: Script, app: Application, file: JobFile }[draft.what];
  return html`
    <${Chips} label="What to run" options=${kinds.filter(Boolean)} value=${draft.what} onChange=${(what) => change({ what })} />
    <${Part} draft=${draft} change=${change} apps=${apps} />`;
}
