// The kinds of interactive job, and the tabs in which they open.

import { address } from "../../lib/address.js";

export const KINDS = {
  notebook: {
    title: "Notebook",
    about: "JupyterLab, in your home folder. It runs on when you close its tab.",
    command: {
      label: "Run first",
      placeholder: "source ~/venv/bin/activate",
      help: "Optional. Load a module or activate an environment, so that jupyter-lab and your packages are found.",
    },
  },
  terminal: {
    title: "Terminal",
    about: "A shell on a node. Open as many as you like. The job holds its cores until you end it, or its time is up.",
  },
  desktop: {
    title: "Graphical program",
    about: "Its window shows in your browser. It runs on when you close its tab, and the job ends with the program.",
    command: { label: "Program", placeholder: "xterm", help: "As you would start it in a shell. Lines above it may load modules." },
  },
};

/** Undefined for an ordinary job. `terms` are the job's own. */
export function kindOf(terms) {
  const kind = terms?.extended?.["hpcnode.interactive"];
  return Object.hasOwn(KINDS, kind) ? kind : undefined;
}

export function windowAddress(kind, job, query) {
  return `/static/window.html${address([kind, job.id], query)}`;
}
