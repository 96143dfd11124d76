// Data that keeps itself up to date.
//
// Pages ask again and hold no stream open: a browser gives one host six connections, for all tabs.

import { get, isAfterWrite, leastPause } from "./api.js";
import { changed } from "./signals.js";
import { useEffect, useState } from "./ui.js";

export const OFTEN = 3;
export const SELDOM = 20;
export const ONCE = Infinity; // and again after the user changes something

const EAGER = 0.5; // just after a change, when the user watches for its effect
const PAUSE_PER_WAIT = 10; // so that a busy head is asked less
const LONGEST_PAUSE = 60;

/**
 * Calls `load(signal)` now and every so many seconds, while the tab is in view.
 * It starts anew when `key` changes, and does nothing while that is null.
 * After a failure `data` is what came last.
 */
export function useLoaded(key, load, every = OFTEN) {
  const [state, setState] = useState({});

  useEffect(() => {
    if (key === null) return undefined;
    let timer;
    let asking;

    async function ask() {
      clearTimeout(timer);
      asking?.abort();
      const { signal } = (asking = new AbortController());
      const began = performance.now();
      let pause = every;
      try {
        const data = await load(signal);
        if (signal.aborted) return;
        setState({ key, data });
        pause = isAfterWrite() && every < SELDOM ? EAGER : Math.max(every, leastPause());
      } catch (error) {
        if (signal.aborted) return;
        setState((old) => ({ key, error, data: old.key === key ? old.data : undefined }));
        pause = error.status >= 400 && error.status < 500 ? Math.max(every, SELDOM) : OFTEN;
      }
      if (pause === ONCE) return;
      const waited = (performance.now() - began) / 1000;
      pause = Math.max(pause, Math.min(waited * PAUSE_PER_WAIT, LONGEST_PAUSE));
      timer = setTimeout(askIfSeen, pause * 1000);
    }

    const askIfSeen = () => document.hidden || ask();
    const stopListening = changed.listen(ask);
    document.addEventListener("visibilitychange", askIfSeen);
    ask();
    return () => {
      clearTimeout(timer);
      asking.abort();
      stopListening();
      document.removeEventListener("visibilitychange", askIfSeen);
    };
  }, [key, every]);

  return state.key === key ? state : { earlier: state.data };
}

export function useLive(url, every = OFTEN) {
  return useLoaded(url, (signal) => get(url, signal), every);
}

/** `value`, once it has stopped changing, so that typing does not send a request a letter. */
export function useSettled(value, milliseconds = 250) {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), milliseconds);
    return () => clearTimeout(timer);
  }, [value]);
  return settled;
}
