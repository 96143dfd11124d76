// Results as columns: one for each parameter and each value, with dots for nested objects.

const MOST_COLUMNS = 60;
const NUMBER = /^[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d{1,4})?$/;
const WITH_COMMA = /^[-+]?\d+,\d+([eE][-+]?\d{1,4})?$/;
const MAYBE_THOUSANDS = /^[-+]?[1-9]\d{0,2},\d{3}$/;

function* leaves(object, prefix = "") {
  for (const [key, value] of Object.entries(object ?? {})) {
    if (value && typeof value === "object" && !Array.isArray(value)) yield* leaves(value, `${prefix}${key}.`);
    else yield [prefix + key, value];
  }
}

/** Parameters are text, but 10 still belongs after 9. Null if it is no number. */
function numeric(value) {
  const found = typeof value === "string" && NUMBER.test(value) ? Number(value) : value;
  return Number.isFinite(found) ? found : null;
}

const hasComma = (value) => typeof value === "string" && WITH_COMMA.test(value);

/** By row, for those that have one. `0,5` shows that a column has decimal commas; `1,200` alone does not. */
function numbersIn(values) {
  const hasDecimalCommas = [...values.values()].some((value) => hasComma(value) && !MAYBE_THOUSANDS.test(value));
  const numbers = new Map();
  for (const [row, value] of values) {
    const found = numeric(hasDecimalCommas && hasComma(value) ? value.replace(",", ".") : value);
    if (found !== null) numbers.set(row, found);
  }
  return numbers;
}

/** Each column has a `title`, the `part` that it is from, and `values` and `numbers` by row. */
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
  return [...columns.values()].map((column) => {
    const numbers = numbersIn(column.values);
    return { ...column, numbers, isNumeric: numbers.size > 0 && numbers.size === column.values.size };
  });
}

/** Numbers come before text, and rows that lack the value come last either way. */
export function sorted(rows, { values, numbers }, falls) {
  const rank = (row) => (!values.has(row) ? 2 : numbers.has(row) ? 0 : 1);
  return rows.toSorted((one, other) => {
    const [a, b] = falls ? [other, one] : [one, other];
    if (rank(one) !== rank(other)) return rank(one) - rank(other);
    return numbers.has(a) ? numbers.get(a) - numbers.get(b) : String(values.get(a)).localeCompare(String(values.get(b)));
  });
}
