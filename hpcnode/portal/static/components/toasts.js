// Short messages about what the user has just done.

import { toasted, useSignal } from "../lib/signals.js";
import { html, useState } from "../lib/ui.js";

const SHOWN_MILLISECONDS = 5000;

/** Good news leaves by itself. Anything else stays until it is closed. */
export function toast(text, tone = "good") {
  toasted.send({ text, tone });
}

export function Toasts() {
  const [messages, setMessages] = useState([]);
  const close = (message) => setMessages((shown) => shown.filter((other) => other !== message));
  useSignal(toasted, (message) => {
    setMessages((shown) => [...shown.filter((other) => other.text !== message.text).slice(-3), message]);
    if (message.tone === "good") setTimeout(() => close(message), SHOWN_MILLISECONDS);
  });
  return html`
    <div class="toasts" aria-live="polite">
      ${messages.map((message) => html`
        <div class="notice ${message.tone}" key=${message.text}>
          <span>${message.text}</span>
          <button type="button" class="plain" aria-label="Close" onClick=${() => close(message)}>✕</button>
        </div>`)}
    </div>`;
}
