// A shell in a job, drawn by xterm.js.

import { html, useEffect, useRef } from "../../lib/ui.js";
import { NO_LIBRARY, openSocket } from "./socket.js";

const KEYS = [["Esc", "\x1b"], ["Tab", "\t"], ["Ctrl-C", "\x03"], ["Ctrl-D", "\x04"], ["↑", "\x1b[A"], ["↓", "\x1b[B"], ["←", "\x1b[D"], ["→", "\x1b[C"]];
const REPORT_BYTES = 32 << 10;

async function draw(place) {
  const [{ Terminal: Xterm }, { FitAddon }] = await Promise.all([import("../../vendor/xterm/xterm.js"), import("../../vendor/xterm/addon-fit.js")]);
  const screen = new Xterm({ fontFamily: "ui-monospace, Menlo, Consolas, monospace", fontSize: 14, lineHeight: 1.15, scrollback: 10_000, theme: { background: "#101216" } });
  const fitter = new FitAddon();
  screen.loadAddon(fitter);
  screen.open(place);
  fitter.fit();
  new ResizeObserver(() => fitter.fit()).observe(place);
  screen.focus();
  return screen;
}

function connect(screen, job, { task, index, node }, onEnd) {
  const query = { task, index, node, rows: screen.rows, columns: screen.cols };
  const socket = openSocket(["jobs", job.id, "terminal"], query, "The shell has ended.", onEnd);
  const isOpen = new Promise((resolve) => socket.addEventListener("open", resolve));
  const send = (message) => isOpen.then(() => socket.readyState === WebSocket.OPEN && socket.send(message));
  let drawn = 0;

  // The portal sends only so much more than has been drawn.
  function report(count) {
    drawn += count;
    if (drawn < REPORT_BYTES) return;
    send(JSON.stringify({ drawn }));
    drawn = 0;
  }

  socket.onmessage = ({ data }) => screen.write(new Uint8Array(data), () => report(data.byteLength));
  screen.onData((text) => send(new TextEncoder().encode(text)));
  screen.onBinary((text) => send(Uint8Array.from(text, (letter) => letter.charCodeAt(0))));
  screen.onResize(({ rows, cols }) => send(JSON.stringify({ size: [rows, cols] })));
}

export function Terminal({ job, query, onEnd }) {
  const place = useRef();
  const screen = useRef();
  useEffect(() => {
    draw(place.current).then((drawn) => connect((screen.current = drawn), job, query, onEnd), () => onEnd(NO_LIBRARY));
    return () => screen.current?.dispose();
  }, []);

  function press(text) {
    screen.current?.input(text);
    screen.current?.focus();
  }

  return html`
    <div class="screen text"><div ref=${place} /></div>
    <footer class="row keys">${KEYS.map(([name, text]) => html`<button onClick=${() => press(text)}>${name}</button>`)}</footer>`;
}
