// A term's three forms: the text of its field, its value in a job file, and its option.
// The terms themselves are declared on the server, and come from /terms.

import { route } from "./api.js";
import { ONCE, useLive } from "./live.js";

export function useTerms() {
  return useLive(route(["terms"]), ONCE);
}

export function isFlag(term) {
  return !term.metavar;
}

/** Values that may hold commas themselves get a line each. */
export function takesLines(term) {
  return term.repeats && !["A,B", "JOB", "NAME:N"].includes(term.metavar);
}

/** Undefined for a field that was left empty. */
export function valueOf(term, text = "") {
  if (!text.trim()) return undefined;
  if (isFlag(term)) return text === "true";
  if (takesLines(term)) return text.split("\n").filter((line) => line.trim());
  if (term.metavar === "TIME") return new Date(text).toISOString();
  return text.trim();
}

export function textOf(term, value) {
  if (value === undefined || value === null) return "";
  if (term.metavar === "TIME") return localTime(new Date(value));
  const separator = takesLines(term) ? "\n" : ",";
  if (Array.isArray(value)) return value.join(separator);
  if (typeof value !== "object") return String(value);
  const between = term.metavar === "NAME:N" ? ":" : "=";
  return Object.entries(value).map((pair) => pair.join(between)).join(separator);
}

function localTime(date) {
  return new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

/** The job file's keys for the fields that are filled in. */
export function valuesOf(terms, texts) {
  const pairs = terms.map((term) => [term.key, valueOf(term, texts[term.key])]);
  return Object.fromEntries(pairs.filter(([, value]) => value !== undefined));
}

/** The words of each option that gives these values. */
export function optionsOf(terms, values) {
  return terms.filter((term) => term.option && term.key in values).flatMap((term) => {
    const value = values[term.key];
    const option = `--${term.option}`;
    if (value === true) return [[option]];
    if (value === false) return [[term.opposite ? `--${term.opposite}` : `${option}=false`]];
    return [value].flat().map((each) => [option, each]);
  });
}
