// Numbers and times as people read them.

const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const TIME_UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];
const CLOCK_TOLERANCE = 5; // the header has whole seconds, and takes a while to arrive

let skew = 0;

/** Ages are counted on the cluster's clock, since the browser's may be wrong. */
export function setClock(dateHeader) {
  const difference = seconds(dateHeader) - Date.now() / 1000;
  skew = Math.abs(difference) > CLOCK_TOLERANCE ? difference : 0;
}

export function now() {
  return Date.now() / 1000 + skew;
}

/** Seconds since 1970, from those or from RFC 3339. */
export function seconds(time) {
  return typeof time === "number" ? time : Date.parse(time) / 1000;
}

export function number(value, digits = 1) {
  return value.toLocaleString("en", { maximumFractionDigits: digits });
}

export function plural(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function size(bytes) {
  let unit = 0;
  while (bytes >= 1024 && unit < SIZE_UNITS.length - 1) {
    bytes /= 1024;
    unit += 1;
  }
  return `${number(bytes, bytes < 100 ? 1 : 0)} ${SIZE_UNITS[unit]}`;
}

/** The two largest units, as in "3h 20m". */
export function duration(length) {
  if (length < 1) return `${number(Math.max(length, 0), 2)}s`;
  const first = TIME_UNITS.findIndex(([, unit]) => length >= unit);
  const parts = [];
  for (const [name, unit] of TIME_UNITS.slice(first, first + 2)) {
    if (length >= unit) parts.push(`${Math.floor(length / unit)}${name}`);
    length %= unit;
  }
  return parts.join(" ");
}

export function relative(time) {
  const ahead = seconds(time) - now();
  const length = Math.abs(ahead);
  if (length < 5) return "now";
  const text = duration(length < 60 ? length : Math.round(length / 60) * 60);
  return ahead > 0 ? `in ${text}` : `${text} ago`;
}

/** In the browser's time zone. Today needs no date, and this year no year. */
export function moment(time) {
  const date = new Date(seconds(time) * 1000);
  const today = new Date(now() * 1000);
  const parts = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  if (date.toDateString() !== today.toDateString()) Object.assign(parts, { month: "short", day: "numeric" });
  if (date.getFullYear() !== today.getFullYear()) parts.year = "numeric";
  return date.toLocaleString(undefined, parts);
}

/** From `started_at` to `ended_at`, or to now. */
export function elapsed({ started_at, ended_at }) {
  return started_at ? (ended_at ? seconds(ended_at) : now()) - seconds(started_at) : null;
}

/** A key such as out_of_memory, as the start of a sentence. */
export function words(key) {
  const text = key.replaceAll("_", " ").replace(/\bgpu/, "GPU").replace(/^os$/, "OS");
  return text.charAt(0).toUpperCase() + text.slice(1);
}

export function shortened(text, most) {
  const letters = [...text];
  return letters.length > most ? `${letters.slice(0, most - 1).join("")}…` : text;
}

export function some(names, most = 8) {
  const rest = names.length - most;
  return names.slice(0, most).join(", ") + (rest > 0 ? ` and ${number(rest)} more` : "");
}

export function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

/** What was typed with commas or spaces between, as a list. */
export function listOf(text) {
  return text.split(/[\s,]+/).filter(Boolean);
}
