// The views that add the selected results up.

function drawCauses(selected) {
  const own = grouped(selected, (row) => row.cause);
  const entries = causes.filter((cause) => own.has(cause)).map((cause) => {
    const example = resultsOf.get(cause.id).find((row) => row.cell.backend === cause.backend);
    const title = `${figure(tally(own.get(cause)))} × ${cause.title}`;
    return make(
      "article",
      { className: "cause" },
      make("h2", {}, link(changed({ cause: cause.name, view: "cases", open: "" }), { className: "bad" }, title), backends.length > 1 && make("small", {}, ` on ${cause.backend}`)),
      make("p", {}, cause.message),
      make("p", {}, make("small", {}, "smallest: "), link({ cause: cause.name, open: cause.id }, { className: "id" }, cause.id)),
      rerun(example),
    );
  });
  $("causes").replaceChildren(...(entries.length ? entries : [make("p", {}, "None of the selected results is bad.")]));
}

function countsText(results) {
  const own = grouped(results, (row) => row.status);
  return data.statuses.filter((status) => own.has(status)).map((status) => `${figure(tally(own.get(status)))} ${status}`).join(", ");
}

function drawTotals(selected) {
  const shown = data.statuses.filter((status) => selected.some((row) => row.status === status));
  const own = grouped(selected, (row) => row.cell.backend);
  const lines = backends.map((backend) => {
    const results = own.get(backend) ?? [];
    const byStatus = grouped(results, (row) => row.status);
    const boxes = shown.map((status) =>
      make("td", {}, byStatus.has(status) ? link(changed({ backend, status }), { className: kindOf(status) }, figure(tally(byStatus.get(status)))) : "–"),
    );
    const share = results.length ? `${Math.floor((1000 * tally(results.filter(isChecked))) / tally(results)) / 10}%` : "–";
    return make("tr", {}, make("th", { scope: "row" }, backend), ...boxes, make("td", {}, share));
  });
  const head = make("tr", {}, make("td"), ...[...shown, "checked"].map((name) => make("th", { scope: "col" }, name)));
  $("totals").replaceChildren(head, ...lines);
}

function drawHistogram(selected) {
  const ends = [0, 0.01, 0.1, 0.25, 0.5, 1, Infinity];
  const counts = ends.map(() => 0);
  for (const { used } of selected) if (typeof used === "number") counts[ends.findIndex((end) => used <= end)]++;
  const columns = counts.map((count, index) => {
    const bar = make("i");
    bar.style.height = `${Math.ceil((50 * count) / Math.max(1, ...counts))}px`;
    const end = ends[index];
    const name = end === 0 ? "0" : end > 1 ? ">100%" : `≤${100 * end}%`;
    return make("div", { className: end > 1 ? "bad" : "pass" }, count && figure(count), bar, make("small", {}, name));
  });
  $("histogram").replaceChildren(...columns);
}

function matrixCell(results) {
  const { cell } = results[0];
  const [total, checked, bad] = [results, results.filter(isChecked), results.filter((row) => row.kind === "bad")].map(tally);
  const kind = Object.keys(RANK).find((each) => results.some((row) => row.kind === each && (!checked || isChecked(row))));
  const text = bad ? `${bad} bad` : checked === total ? `${total}` : `${checked} of ${total}`;
  const title = `${cell.op}, ${cell.dtype}, ${cell.backend}: ${countsText(results)}`;
  const box = link(changed({ ...cell, view: "cases" }), { className: kind, title }, text);
  box.style.setProperty("--checked", `${(100 * checked) / total}%`);
  return box;
}

function drawMatrix(selected) {
  const own = grouped(selected, (row) => row.cell);
  const present = [...own.keys()];
  const groups = distinct("backend", present).map((backend) => [backend, distinct("dtype", present.filter((cell) => cell.backend === backend))]);
  const columns = groups.flatMap(([backend, dtypes]) => dtypes.map((dtype, index) => ({ backend, dtype, className: index ? "" : "first" })));
  const byOp = grouped(present, (cell) => cell.op);
  const withBad = new Set(selected.filter((row) => row.kind === "bad").map((row) => row.cell.op));
  const short = (dtype) => dtype.replace("float8_", "").replace("float", "f").replace("uint", "u").replace("int", "i");
  const labels = groups.map(([backend, dtypes]) => make("th", { colSpan: dtypes.length, className: "backend first" }, backend));
  const dtypes = columns.map(({ dtype, className }) => make("th", { title: dtype, className }, short(dtype)));
  const lines = distinct("op", present).sort((a, b) => withBad.has(b) - withBad.has(a)).map((op) => {
    const boxes = columns.map(({ backend, dtype, className }) => {
      const cell = byOp.get(op).find((each) => each.backend === backend && each.dtype === dtype);
      return make("td", { className }, cell && matrixCell(own.get(cell)));
    });
    return make("tr", {}, make("th", { scope: "row", title: op }, op), ...boxes);
  });
  const head = [labels, dtypes].map((headings) => make("tr", {}, make("td"), ...headings));
  $("matrix").replaceChildren(make("thead", {}, ...head), make("tbody", {}, ...lines));
}
