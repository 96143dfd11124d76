// Input files. Each is sent as it is chosen, so the draft need only name it.

import { Meter } from "../../components/bars.js";
import { FileButton } from "../../components/fields.js";
import { Failure } from "../../components/status.js";
import { route, upload } from "../../lib/api.js";
import { useDraft } from "../../lib/drafts.js";
import { number, plural, size, sum } from "../../lib/format.js";
import { html } from "../../lib/ui.js";
import { topsOf } from "./plan.js";

const UPLOAD_BYTES = 2 ** 31;
const MOST_FILES = 1000;

const pathOf = (file) => file.webkitRelativePath || file.name;

/** A browser does not tell a file's mode, but programs show what they are. */
async function isProgram(file) {
  const start = await file.slice(0, 4).text();
  return start.startsWith("#!") || start === "\x7fELF";
}

async function sendFile(file, onProgress) {
  // The portal would hang up on it, and a browser does not show why.
  if (file.size > UPLOAD_BYTES) throw new Error(`It is larger than ${size(UPLOAD_BYTES)}. Copy it to the cluster, and name its path.`);
  const { digest } = await upload(route(["uploads"]), file, onProgress);
  return { path: pathOf(file), digest, size: file.size, executable: await isProgram(file) };
}

/** `sending` lists each choice of `files` that is on its way, with the bytes `sent`. It goes on behind other pages. */
export function useUploads(change) {
  const [{ sending, error }, note] = useDraft("uploads", { sending: [] }, { inMemory: true });

  async function add(files) {
    if (files.length > MOST_FILES) {
      return note({ error: { message: `That is more than ${number(MOST_FILES)} files.`, remedy: "Pack them into an archive, and unpack it in the command." } });
    }
    const askFirst = (event) => event.preventDefault();
    const others = (old) => old.sending.filter((each) => each.files !== files);
    const entries = [];
    const onProgress = (bytes) => note((old) => ({
      sending: old.sending.map((each) => (each.files === files ? { files, sent: sum(entries.map((entry) => entry.size)) + bytes } : each)),
    }));
    addEventListener("beforeunload", askFirst);
    note((old) => ({ error: null, sending: [...old.sending, { files, sent: 0 }] }));
    try {
      for (const file of files) entries.push(await sendFile(file, onProgress));
      // All or none: a job should not run on half a folder, nor on what it held before.
      const tops = topsOf(entries);
      change(({ uploads }) => ({ uploads: [...[...topsOf(uploads)].flatMap(([top, old]) => (tops.has(top) ? [] : old)), ...entries] }));
    } catch (failure) {
      const rest = files.length > 1 ? `, so none of the ${number(files.length)} files was added` : "";
      note({ error: { message: `${pathOf(files[entries.length])} was not sent${rest}. ${failure.message}`, remedy: failure.remedy } });
    }
    removeEventListener("beforeunload", askFirst);
    return note((old) => ({ sending: others(old) }));
  }

  return { sending, error, add };
}

function Sending({ files, sent }) {
  const whole = sum(files.map((file) => file.size));
  const what = files.length > 1 ? plural(files.length, "file") : pathOf(files[0]);
  return html`<li><${Meter} used=${sent} whole=${whole} text="Sending ${what}: ${size(sent)} of ${size(whole)}" /></li>`;
}

export function Inputs({ draft, change, uploading }) {
  const remove = (entries) => change({ uploads: draft.uploads.filter((entry) => !entries.includes(entry)) });
  return html`
    <div class="row">
      <${FileButton} label="Add input files" multiple onFiles=${uploading.add} />
      <${FileButton} label="Add a folder" webkitdirectory onFiles=${uploading.add} />
      <span class="quiet small">With files, the job runs in a private folder that holds them.</span>
    </div>
    ${draft.uploads.length + uploading.sending.length > 0 && html`
      <ul class="uploads" aria-label="Input files">
        ${[...topsOf(draft.uploads)].map(([top, entries]) => html`
          <li class="row spread" key=${top}>
            <span>
              ${top}${" "}
              <span class="quiet small">${entries[0].path !== top && `${plural(entries.length, "file")}, `}${size(sum(entries.map((entry) => entry.size)))}</span>
            </span>
            <button type="button" aria-label="Remove ${top}" onClick=${() => remove(entries)}>Remove</button>
          </li>`)}
        ${uploading.sending.map((each) => html`<${Sending} ...${each} />`)}
      </ul>`}
    <${Failure} error=${uploading.error} />`;
}
