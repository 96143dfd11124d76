// Results as columns: one for each parameter and each value, with dots for nested objects.

const MOST_COLUMNS = 60;
const NUMBER = /^[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d{1,4})?$/;

function* leaves(object, prefix = "") {
  for (const [key, value] of Object.entries(object ?? {})) {
    if (value && typeof value === "object" && !Array.isArray(value)) yield* leaves(value, `${prefix}${key}.`);
    else yield [prefix + key, value];
  }
}

/** Parameters are text, but 10 still belongs after 9. Null if it is no number. */
export function numeric(value) {
  const found = typeof value === "string" && NUMBER.test(value) ? Number(value) : value;
  return Number.isFinite(found) ? found : null;
}

/** Each column has a `title`, the `part` that it is from, and `values` by row. */
export function columnsOf(rows) {
  const columns = new Map([["index", { title: "index", part: "own", values: new Map(rows.map((row) => [row, row.index ?? row.task_id])) }]]);
  const titles = new Set(["index", "state", "problem"]);
  for (const part of ["params", "result"]) {
    for (const row of rows) {
      for (const [name, value] of leaves(row[part])) {
        const key = `${part}.${name}`;
        if (!columns.has(key) && columns.size < MOST_COLUMNS) {
          const title = titles.has(name) ? key : name;
          titles.add(title);
          columns.set(key, { title, part, values: new Map() });
        }
        if (value !== null) columns.get(key)?.values.set(row, value);
      }
    }
  }
  const isNumeric = ({ values }) => values.size > 0 && [...values.values()].every((value) => numeric(value) !== null);
  return [...columns.values()].map((column) => ({ ...column, isNumeric: isNumeric(column) }));
}

/** Numbers come before text, and rows that lack the value come last either way. */
export function sorted(rows, { values }, falls) {
  const rank = (row) => (!values.has(row) ? 2 : numeric(values.get(row)) === null ? 1 : 0);
  return rows.toSorted((one, other) => {
    const [a, b] = falls ? [values.get(other), values.get(one)] : [values.get(one), values.get(other)];
    return rank(one) - rank(other) || (rank(one) ? String(a).localeCompare(String(b)) : numeric(a) - numeric(b));
  });
}
