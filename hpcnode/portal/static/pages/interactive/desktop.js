// A job's graphical program, drawn by noVNC.

import { Filter } from "../../components/fields.js";
import { html, useEffect, useRef, useState } from "../../lib/ui.js";
import { NO_LIBRARY, openSocket } from "./socket.js";

const FIRST_SIZE = [1200, 680]; // A smaller tab shows it scaled, since its windows would be cut off.
const KEYS = [["Enter", 0xff0d], ["⌫", 0xff08]];
const UNICODE_KEYS = 0x1000000;

function connect(RFB, place, job, onEnd) {
  const viewer = new RFB(place, openSocket(["jobs", job.id, "desktop"], {}, "The display has closed.", onEnd));
  const isLarge = place.clientWidth >= FIRST_SIZE[0] && place.clientHeight >= FIRST_SIZE[1];
  Object.assign(viewer, { scaleViewport: true, resizeSession: isLarge, background: "none" });
  viewer.addEventListener("connect", () => viewer.focus());
  return viewer;
}

export function Desktop({ job, onEnd }) {
  const place = useRef();
  const viewer = useRef();
  const [text, setText] = useState("");
  useEffect(() => {
    import("../../vendor/novnc/core/rfb.js").then(({ default: RFB }) => {
      viewer.current = connect(RFB, place.current, job, onEnd);
    }, () => onEnd(NO_LIBRARY));
  }, []);

  /** For pasting, and for a phone, which shows its keyboard only to a field. */
  function type(event) {
    event.preventDefault();
    for (const code of Array.from(text, (letter) => letter.codePointAt(0))) viewer.current?.sendKey(code < 256 ? code : UNICODE_KEYS + code);
    setText("");
  }

  return html`
    <div class="screen"><div ref=${place} /></div>
    <footer class="row">
      <${Filter} label="Text to type" value=${text} onChange=${setText} onKeyDown=${(event) => event.key === "Enter" && type(event)} />
      <button onClick=${type}>Type</button>
      ${KEYS.map(([name, key]) => html`<button onClick=${() => viewer.current?.sendKey(key)}>${name}</button>`)}
    </footer>`;
}
