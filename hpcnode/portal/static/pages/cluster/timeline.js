// Running jobs, expected starts and reservations, on one axis of time.

import { Legend, percent } from "../../components/bars.js";
import { Chips } from "../../components/fields.js";
import { Card } from "../../components/page.js";
import { Empty } from "../../components/status.js";
import { JobLink } from "../../components/values.js";
import { changeQuery } from "../../lib/address.js";
import { moment, now, plural } from "../../lib/format.js";
import { html, useState } from "../../lib/ui.js";

const HOUR = 3600;
const SPANS = new Map([["1h", HOUR], ["6h", 6 * HOUR], ["1d", 24 * HOUR], ["1w", 168 * HOUR]]);
const PERIODS = { day: 24 * HOUR, week: 168 * HOUR };
const PAST = 1 / 4; // of the span, drawn before now
const FIRST_LANES = 6; // of each kind

// A lane has a label, a tone, its words, and stretches whose end may be unknown.

function runningLane(job) {
  const text = `${job.owner}, ${plural(job.cores ?? 0, "core")}, ${job.due ? `ends by ${moment(job.due)}` : "no time limit"}`;
  return { label: html`<${JobLink} job=${job} />`, tone: "active", text, stretches: [[job.at, job.due]] };
}

function waitingLane(job) {
  const text = `${job.owner}, should start by ${moment(job.due)}`;
  return { label: html`<${JobLink} job=${job} />`, tone: "warn", text, stretches: [[job.due, null]] };
}

function reservationLane({ name, start, end, every, cores, who }, until) {
  const period = PERIODS[every] ?? 0;
  const count = period ? Math.max(1, Math.ceil((until - start) / period)) : 1;
  const stretches = Array.from({ length: count }, (_, n) => [start + n * period, end + n * period]);
  const text = `${who ? `for ${who}` : "maintenance"}, ${plural(cores, "core")}, ${moment(start)} to ${moment(end)}`;
  return { label: name, tone: "other", text, stretches };
}

function Lane({ lane, from, length }) {
  return html`
    <li>
      <span class="label">${lane.label} <span class="quiet small">${lane.text}</span></span>
      <span class="track" aria-hidden="true">
        ${lane.stretches.filter(([start]) => start < from + length).map(([start, end]) => html`
          <i class="${lane.tone} ${end ? "" : "open"}" style=${{
            left: percent(start - from, length),
            right: end ? percent(from + length - end, length) : 0,
          }} />`)}
      </span>
    </li>`;
}

/** The shortest span that shows every end and start that is known. */
function fittingSpan({ running, waiting, reservations }) {
  const last = Math.max(...[...running, ...waiting].map((job) => job.due ?? 0), reservations[0]?.end ?? 0);
  return [...SPANS.keys()].find((name) => now() + SPANS.get(name) >= last) ?? "1w";
}

export function Timeline({ overview, span }) {
  const [isWhole, setWhole] = useState(false);
  span = SPANS.has(span) ? span : fittingSpan(overview);
  const ahead = SPANS.get(span);
  const [from, length] = [now() - ahead * PAST, ahead * (1 + PAST)];
  const kinds = [
    overview.running.map(runningLane),
    overview.waiting.filter((job) => job.due).map(waitingLane),
    overview.reservations.map((reservation) => reservationLane(reservation, from + length)),
  ];
  const lanes = kinds.flatMap((kind) => (isWhole ? kind : kind.slice(0, FIRST_LANES)));
  const spans = html`<${Chips} label="Time ahead" options=${[...SPANS.keys()].map((name) => [name, name])} value=${span}
    onChange=${(name) => changeQuery({ span: name })} />`;
  if (!lanes.length) return html`<${Card} title="Timeline"><${Empty} title="Nothing runs, and nothing is planned." /><//>`;
  return html`
    <${Card} title="Timeline" aside=${spans}>
      <ul class="timeline" style=${{ "--now": percent(ahead * PAST, length) }}>
        <li aria-hidden="true">
          <span />
          <span class="axis small quiet"><span>now</span><span>${moment(now() + ahead / 2)}</span><span>${moment(now() + ahead)}</span></span>
        </li>
        ${lanes.map((lane) => html`<${Lane} lane=${lane} from=${from} length=${length} />`)}
      </ul>
      <div class="row spread">
        <${Legend} entries=${[["active", "Running, up to its time limit"], ["warn", "Expected start"], ["other", "Reservation"]]} />
        ${lanes.length < kinds.flat().length && html`<button onClick=${() => setWhole(true)}>Show more</button>`}
      </div>
    <//>`;
}
