"use strict";
// Whatever comes from a suite or a backend enters the page as a text node, never as markup.
const PAGE = 100;
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const figure = (number) => number.toLocaleString("en");
const kindOf = (status) => (data.bad.includes(status) ? "bad" : status);
const RANK = { bad: 0, xfail: 1, inconclusive: 2, pass: 3, unsupported: 4 };

function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

const cells = data.cells.map(([backend, op, dtype, counts]) => {
  const of = (kind) => sum(counts.filter((_, index) => kindOf(data.statuses[index]) === kind));
  return { backend, op, dtype, counts, bad: of("bad"), total: sum(counts), kind: Object.keys(RANK).find(of) };
});
const rows = data.rows.map(([id, cell, status, used, seconds, ...rest]) => {
  const [message, location, attrs, tolerance, notes, tags, detail] = rest.slice(0, 7).map((index) => data.texts[index]);
  // An error with no finite size arrives as "inf" or "nan".
  used = typeof used === "string" ? Infinity : used;
  status = data.statuses[status];
  return {
    id, cell: cells[cell], status, kind: kindOf(status), used, seconds,
    message, location, attrs, tolerance, notes, tags, detail, rerun: rest[7], picture: rest[8],
  };
});
const total = sum(cells.map((cell) => cell.total));
const dtypeRank = (dtype) => (data.dtypes.includes(dtype) ? data.dtypes.indexOf(dtype) : data.dtypes.length);
const distinct = (key, among = cells) =>
  [...new Set(among.map((cell) => cell[key]))].sort(key === "dtype" ? (a, b) => dtypeRank(a) - dtypeRank(b) : undefined);

const FIELDS = ["backend", "op", "dtype"];
const wantedStatuses = new Set();
let selected = [];

const byId = (a, b) => (a.id < b.id ? -1 : a.id > b.id ? 1 : 0);
const byUsed = (a, b) => (b.used ?? -1) - (a.used ?? -1) || byId(a, b);
const ORDERS = {
  status: (a, b) => RANK[a.kind] - RANK[b.kind] || byUsed(a, b),
  used: byUsed,
  seconds: (a, b) => b.seconds - a.seconds,
  id: byId,
};

function searchText(row) {
  const { backend, op, dtype } = row.cell;
  const parts = [row.id, backend, op, dtype, row.status, row.message, row.attrs, row.notes, row.tags];
  return (row.text ??= parts.join("\n").toLowerCase());
}

function select() {
  const words = $("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const chosen = FIELDS.map((key) => [key, $(key).value]).filter(([, value]) => value);
  selected = rows.filter(
    (row) =>
      chosen.every(([key, value]) => row.cell[key] === value) &&
      (!wantedStatuses.size || wantedStatuses.has(row.status)) &&
      words.every((word) => searchText(row).includes(word)),
  );
  const unlisted = total > rows.length ? `; ${figure(total - rows.length)} more are counted but not listed` : "";
  $("count").textContent = `${figure(selected.length)} of ${figure(rows.length)}${unlisted}`;
  $("clear").hidden = !(words.length || chosen.length || wantedStatuses.size);
  for (const button of $("statuses").children) button.setAttribute("aria-pressed", wantedStatuses.has(button.value));
  $("list").replaceChildren();
  showMore();
  if (selected[0]?.kind === "bad") $("list").querySelector("summary").click();
  drawHistogram();
}

function showMore() {
  const shown = $("list").children.length;
  $("list").append(...selected.slice(shown, shown + PAGE).map(entry));
  $("more").hidden = shown + PAGE >= selected.length;
}

function usedText(used) {
  if (used === null) return "";
  if (used === Infinity) return "∞";
  if (used < 10) return `${(100 * used).toFixed(used > 0 && used < 0.01 ? 1 : 0)}%`;
  return `${used < 1e4 ? Math.round(used) : used.toExponential(0).replace("+", "")}×`;
}

function entry(row) {
  const bar = make("i");
  bar.style.width = `${100 * Math.min(row.used ?? 0, 1)}%`;
  const summary = make(
    "summary",
    {},
    make("span", { className: `status ${row.kind}` }, row.status),
    make("span", { className: "id" }, row.id),
    make("small", {}, row.cell.backend),
    make("span", { className: row.used === null ? "" : `meter ${row.kind}` }, bar),
    make("span", { className: "used", title: "share of the allowance used" }, usedText(row.used)),
  );
  summary.addEventListener("click", () => summary.after(about(row)), { once: true });
  return make("details", {}, summary);
}

function about(row) {
  const facts = {
    test: row.location, attributes: row.attrs, tolerance: row.tolerance, tags: row.tags, notes: row.notes,
    time: row.seconds && `${(1000 * row.seconds).toFixed(1)} ms`,
  };
  const pairs = Object.entries(facts).filter(([, value]) => value);
  const list = make("dl", {}, ...pairs.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]));
  return make(
    "div",
    { className: "about" },
    row.message && make("p", {}, row.message),
    make("div", { className: "evidence" }, row.picture && heatMap(...row.picture), list),
    row.detail && make("pre", {}, row.detail),
    row.rerun && rerun(row.rerun),
  );
}

function rerun(command) {
  const text = make("pre", {}, command);
  const copy = make("button", {}, "copy");
  copy.onclick = async () => {
    getSelection().selectAllChildren(text);
    await navigator.clipboard?.writeText(command);
    if (navigator.clipboard) copy.textContent = "copied";
  };
  return make("div", { className: "rerun" }, text, copy);
}

function heatMap(output, shape, index) {
  const lines = data.texts[index].split("\n");
  if (!/[b-k]/.test(data.texts[index])) return null;
  const canvas = make("canvas", { width: lines[0].length, height: lines.length });
  canvas.style.height = `${Math.max(24, 10 * lines.length)}px`;
  const pen = canvas.getContext("2d");
  lines.forEach((line, y) =>
    [...line].forEach((letter, x) => {
      const level = letter.charCodeAt(0) - 97;
      pen.fillStyle = `rgba(214, 40, 40, ${level && 0.2 + 0.08 * level})`;
      pen.fillRect(x, y, 1, 1);
    }),
  );
  const caption = `${output}[${shape.join(", ")}], last axis across; red is wrong`;
  return make("figure", {}, canvas, make("figcaption", {}, make("small", {}, caption)));
}

function drawHistogram() {
  const ends = [0, 0.01, 0.1, 0.25, 0.5, 1, Infinity];
  const counts = ends.map(() => 0);
  for (const { used } of selected) if (used !== null) counts[ends.findIndex((end) => used <= end)]++;
  const columns = counts.map((count, index) => {
    const bar = make("i");
    bar.style.height = `${Math.ceil((50 * count) / Math.max(1, ...counts))}px`;
    const end = ends[index];
    const name = end === 0 ? "0" : end > 1 ? ">100%" : `≤${100 * end}%`;
    return make("div", { className: end > 1 ? "bad" : "pass" }, count && figure(count), bar, make("small", {}, name));
  });
  $("histogram").replaceChildren(...columns);
}

function matrixCell(cell) {
  const counts = data.statuses.map((status, index) => cell.counts[index] && `${figure(cell.counts[index])} ${status}`);
  const title = `${cell.op}, ${cell.dtype}, ${cell.backend}: ${counts.filter(Boolean).join(", ")}`;
  const unsupported = cell.counts[data.statuses.indexOf("unsupported")];
  const text = cell.bad ? `${cell.bad}/${cell.total}` : `${cell.total - unsupported || "–"}`;
  const button = make("button", { className: cell.kind, title }, text);
  button.onclick = () => reset(cell);
  return button;
}

function drawMatrix() {
  const groups = distinct("backend").map((backend) => [backend, distinct("dtype", cells.filter((cell) => cell.backend === backend))]);
  const columns = groups.flatMap(([backend, dtypes]) => dtypes.map((dtype, index) => ({ backend, dtype, className: index ? "" : "first" })));
  const keyOf = (backend, op, dtype) => JSON.stringify([backend, op, dtype]);
  const byKey = new Map(cells.map((cell) => [keyOf(cell.backend, cell.op, cell.dtype), cell]));
  const withBad = new Set(cells.filter((cell) => cell.bad).map((cell) => cell.op));
  const short = (dtype) => dtype.replace("float8_", "").replace("float", "f").replace("uint", "u").replace("int", "i");
  const backends = groups.map(([backend, dtypes]) => make("th", { colSpan: dtypes.length, className: "backend first" }, backend));
  const dtypes = columns.map(({ dtype, className }) => make("th", { title: dtype, className }, short(dtype)));
  const lines = distinct("op").sort((a, b) => withBad.has(b) - withBad.has(a)).map((op) => {
    const boxes = columns.map(({ backend, dtype, className }) => {
      const cell = byKey.get(keyOf(backend, op, dtype));
      return make("td", { className }, cell && matrixCell(cell));
    });
    return make("tr", {}, make("th", { scope: "row" }, op), ...boxes);
  });
  const head = [backends, dtypes].map((headings) => make("tr", {}, make("td"), ...headings));
  $("matrix").append(make("thead", {}, ...head), make("tbody", {}, ...lines));
  document.body.classList.toggle("wide", $("matrix").offsetWidth > $("matrix").parentNode.clientWidth);
}

function reset(cell = {}) {
  for (const key of FIELDS) $(key).value = cell[key] ?? "";
  $("search").value = "";
  wantedStatuses.clear();
  select();
}

function sortRows() {
  rows.sort(ORDERS[$("order").value]);
  select();
}

for (const key of FIELDS) {
  $(key).append(...distinct(key).filter(Boolean).map((value) => make("option", { value }, value)));
  $(key).onchange = select;
}
data.statuses.forEach((status, index) => {
  const count = sum(cells.map((cell) => cell.counts[index]));
  const button = make("button", { className: kindOf(status), value: status }, `${figure(count)} ${status}`);
  button.onclick = () => {
    if (!wantedStatuses.delete(status)) wantedStatuses.add(status);
    select();
  };
  if (count) $("statuses").append(button);
});
$("search").oninput = select;
$("order").onchange = sortRows;
$("more").onclick = showMore;
$("clear").onclick = () => reset();
$("search").value = new URLSearchParams(location.hash.slice(1)).get("search") ?? "";
drawMatrix();
sortRows();
