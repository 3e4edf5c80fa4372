// The results, and which of them the address selects.
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const figure = (number) => number.toLocaleString("en");
const kindOf = (status) => (data.bad.includes(status) ? "bad" : status);
const RANK = { bad: 0, xfail: 1, inconclusive: 2, pass: 3, unsupported: 4 };

// Whatever comes from a suite or a backend enters the page as a text node, never as markup.
function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    (groups.get(key) ?? groups.set(key, []).get(key)).push(item);
  }
  return groups;
}

const cells = data.cells.map(([backend, op, dtype]) => ({ backend, op, dtype }));
const causes = data.causes.map(([name, title, message, backend, id]) => ({ name, title, message, backend, id }));

function counted(cell, status, cause, count = 1) {
  status = data.statuses[status];
  return { cell: cells[cell], status, kind: kindOf(status), cause: causes[cause], count };
}

const rows = data.rows.map(([cell, status, cause, id, used, seconds, ...rest]) => {
  const [message, location, attrs, inputs, tolerance, notes, tags, rerun, detail] = rest.map((index) => data.texts[index]);
  // An error with no finite size arrives as "inf" or "nan".
  used = typeof used === "string" ? Infinity : used;
  return Object.assign(counted(cell, status, cause), {
    id, used, seconds, message, location, attrs, inputs, tolerance, notes, tags, rerun, detail, picture: rest[9],
  });
});
// Each of these stands for many results that the page has no room to list.
const unlisted = data.unlisted.map((fields) => counted(...fields));
const resultsOf = grouped(rows, (row) => row.id);
const tally = (items) => items.reduce((total, item) => total + item.count, 0);
const isChecked = (row) => !data.unchecked.includes(row.status);

function distinct(key, among = cells) {
  const rank = (dtype) => (data.dtypes.includes(dtype) ? data.dtypes.indexOf(dtype) : data.dtypes.length);
  return [...new Set(among.map((cell) => cell[key]))].sort(key === "dtype" ? (a, b) => rank(a) - rank(b) : undefined);
}
const backends = distinct("backend");

const byId = (a, b) => (a.id < b.id ? -1 : a.id > b.id ? 1 : 0);
const byUsed = (a, b) => (b.used ?? -1) - (a.used ?? -1) || byId(a, b);
const byStatus = (a, b) => RANK[a.kind] - RANK[b.kind] || byUsed(a, b);
const ORDERS = new Map([["used", byUsed], ["seconds", (a, b) => b.seconds - a.seconds], ["id", byId]]);
const ALIASES = new Map([...data.aliases, ...data.dtypes.map((dtype) => [dtype, dtype])]);

function wordTest(word) {
  const inText = (row) => {
    const { backend, op, dtype } = row.cell;
    const parts = [row.id, backend, op, dtype, row.status, row.message, row.attrs, row.inputs, row.notes, row.tags];
    return (row.text ??= parts.join("\n").toLowerCase()).includes(word);
  };
  if (!ALIASES.has(word)) return inText;
  // A type is found by any of its names, and not inside another's: float16 is not bfloat16.
  const type = new RegExp(`(?<![a-z])${ALIASES.get(word)}(?![0-9])`);
  const hasType = (row) => type.test(row.cell.dtype) || type.test(row.inputs) || type.test(row.id);
  return /\d/.test(word) ? hasType : (row) => hasType(row) || inText(row);
}

const FIELDS = ["backend", "op", "dtype"];
const FILTERS = [...FIELDS, "search", "status", "cause", "differ"];
const statusesIn = (state) => state.get("status")?.split(",") ?? [];
let sortedBy;

// The results that pass every filter but that of the status, whose buttons show what each would give.
function select(state) {
  const order = ORDERS.get(state.get("order")) ?? byStatus;
  if (order !== sortedBy) rows.sort((sortedBy = order));
  const tests = FIELDS.filter((key) => state.has(key)).map((key) => {
    const value = state.get(key);
    return (row) => row.cell[key] === value;
  });
  const cause = state.get("cause");
  if (cause) tests.push((row) => row.cause?.name === cause);
  const words = (state.get("search") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const textTests = words.map(wordTest);
  if (state.has("differ")) textTests.push((row) => resultsOf.get(row.id).some((other) => other.status !== row.status));
  const among = textTests.length ? rows : rows.concat(unlisted);
  tests.push(...textTests);
  return among.filter((row) => tests.every((test) => test(row)));
}
