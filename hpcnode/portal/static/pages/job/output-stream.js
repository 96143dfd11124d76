// A job's output as it is written, kept within bounds.

import { size } from "../../lib/format.js";
import { useEffect, useState } from "../../lib/ui.js";

const MOST_CHARACTERS = 300_000; // of one stream of one attempt; the end is what is kept
const MOST_SECTIONS = 100;
const MOST_IN_ALL = 2_000_000;
const DRAW_MILLISECONDS = 100;
const RETRY_MILLISECONDS = 3000;

/** What a terminal would leave: no colour codes, and of a progress bar only its last state. */
export function readable(text) {
  const plain = text.replace(/\x1b\[[0-9;?]*[ -/]*[@-~]/g, "");
  return plain.split("\n").map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

/** The sections of output, each one stream of one attempt. */
class Transcript {
  sections = new Map();
  length = 0;

  /** False if there is no room for it. */
  add(piece) {
    const key = [piece.task_id, piece.index, piece.attempt, piece.stream].join(" ");
    if (!this.sections.has(key)) {
      if (this.sections.size >= MOST_SECTIONS || this.length > MOST_IN_ALL) return false;
      this.sections.set(key, { ...piece, key, text: "", end: 0 });
    }
    const section = this.sections.get(key);
    const gap = piece.offset > section.end ? `\n[${size(piece.offset - section.end)} left out${piece.gap_reason && `: ${piece.gap_reason}`}]\n` : "";
    const text = section.text + gap + piece.text;
    const isCut = section.isCut || text.length > MOST_CHARACTERS;
    this.length += Math.min(text.length, MOST_CHARACTERS) - section.text.length;
    this.sections.set(key, { ...section, text: text.slice(-MOST_CHARACTERS), isCut, end: piece.offset + piece.size });
    return true;
  }
}

/**
 * `status` is opening, open, broken, full or ended. It starts again when the job's `note` on it changes.
 * A tab that is out of view lets go of its connection, of which a browser has only six.
 */
export function useOutput(url, note) {
  const [state, setState] = useState({ sections: [], status: "opening" });

  useEffect(() => {
    let source;
    let timer;
    let isOver = false;

    function close() {
      source?.close();
      clearTimeout(timer);
      timer = null;
    }

    function open() {
      close();
      if (isOver || document.hidden) return;
      const transcript = new Transcript();
      const draw = (status) => setState({ sections: [...transcript.sections.values()], status });
      const end = (status) => {
        isOver = true;
        close();
        draw(status);
      };
      const drawSoon = () => {
        timer ??= setTimeout(() => {
          timer = null;
          draw("open");
        }, DRAW_MILLISECONDS);
      };
      source = new EventSource(url);
      source.onopen = drawSoon;
      source.addEventListener("output", (event) => (transcript.add(JSON.parse(event.data)) ? drawSoon() : end("full")));
      source.addEventListener("end", () => end("ended"));
      // Each connection gives all from the start, so the browser's own retry would repeat it.
      source.onerror = () => {
        close();
        setState((old) => ({ ...old, status: "broken" }));
        timer = setTimeout(open, RETRY_MILLISECONDS);
      };
    }

    setState({ sections: [], status: "opening" });
    open();
    document.addEventListener("visibilitychange", open);
    return () => {
      close();
      document.removeEventListener("visibilitychange", open);
    };
  }, [url, note]);

  return state;
}
