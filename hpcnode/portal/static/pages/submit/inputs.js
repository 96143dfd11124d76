// Input files. Each is sent as it is chosen, so the draft need only name it.

import { Meter } from "../../components/bars.js";
import { FileButton } from "../../components/fields.js";
import { Failure } from "../../components/status.js";
import { route, upload } from "../../lib/api.js";
import { size } from "../../lib/format.js";
import { html, useState } from "../../lib/ui.js";

const UPLOAD_BYTES = 2 ** 31;

/** A browser does not tell a file's mode, but programs show what they are. */
async function isProgram(file) {
  const start = await file.slice(0, 4).text();
  return start.startsWith("#!") || start === "\x7fELF";
}

/** `sending` lists the files that are on their way, each with the bytes `sent`. */
export function useUploads(change) {
  const [sending, setSending] = useState([]);
  const [error, setError] = useState(null);

  async function add(files) {
    setError(null);
    setSending((old) => [...old, ...files.map((file) => ({ file, sent: 0 }))]);
    for (const file of files) {
      try {
        // The portal would hang up on it, and a browser does not show why.
        if (file.size > UPLOAD_BYTES) throw new Error(`It is larger than ${size(UPLOAD_BYTES)}. Copy it to the cluster, and name its path.`);
        const onProgress = (sent) => setSending((old) => old.map((each) => (each.file === file ? { file, sent } : each)));
        const { digest } = await upload(route(["uploads"]), file, onProgress);
        const entry = { path: file.name, digest, size: file.size, executable: await isProgram(file) };
        change(({ uploads }) => ({ uploads: [...uploads.filter(({ path }) => path !== entry.path), entry] }));
      } catch (failure) {
        setError({ message: `${file.name} was not sent. ${failure.message}`, remedy: failure.remedy });
      }
      setSending((old) => old.filter((each) => each.file !== file));
    }
  }

  return { sending, error, add };
}

export function Inputs({ draft, change, uploading }) {
  const remove = (entry) => change({ uploads: draft.uploads.filter((other) => other !== entry) });
  return html`
    <div class="row">
      <${FileButton} label="Add input files" multiple onFiles=${uploading.add} />
      <span class="quiet small">With files, the job runs in a private folder that holds them.</span>
    </div>
    ${draft.uploads.length + uploading.sending.length > 0 && html`
      <ul class="uploads" aria-label="Input files">
        ${draft.uploads.map((entry) => html`
          <li class="row spread" key=${entry.path}>
            <span>${entry.path} <span class="quiet small">${size(entry.size)}</span></span>
            <button type="button" aria-label="Remove ${entry.path}" onClick=${() => remove(entry)}>Remove</button>
          </li>`)}
        ${uploading.sending.map(({ file, sent }) => html`
          <li><${Meter} used=${sent} whole=${file.size} text="Sending ${file.name}: ${size(sent)} of ${size(file.size)}" /></li>`)}
      </ul>`}
    <${Failure} error=${uploading.error} />`;
}
