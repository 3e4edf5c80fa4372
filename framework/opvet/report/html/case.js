// One case: its line in the list, and all that is known of it.

// Only exactly all of the allowance is shown as 100%.
function usedText(used) {
  if (used === null) return "";
  if (used === Infinity) return "∞";
  if (used >= 10) return `${used < 1e4 ? Math.round(used) : used.toExponential(0).replace("+", "")}×`;
  if (used > 0.99 && used < 1) return `${Math.floor(1e4 * used) / 100}%`;
  if (used > 1 && used < 1.01) return `${Math.ceil(1e4 * used) / 100}%`;
  return `${(100 * used).toFixed(used > 0 && used < 0.01 ? 1 : 0)}%`;
}

function timeText(seconds) {
  if (!seconds) return "";
  const [size, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e-3, "ms"] : [1e-6, "µs"];
  return `${Number((seconds / size).toPrecision(3))} ${unit}`;
}

function verdict(row) {
  return make(
    "span",
    { className: "verdict" },
    backends.length > 1 && make("small", { className: "label" }, row.cell.backend),
    make("span", { className: `status ${row.kind}` }, row.status),
    make("span", { className: "used", title: "share of the allowance used" }, usedText(row.used)),
    make("small", { className: "time", title: "the backend's time" }, timeText(row.seconds)),
  );
}

function caseEntry(id, isOpen, onToggle) {
  const results = [...resultsOf.get(id)].sort((a, b) => backends.indexOf(a.cell.backend) - backends.indexOf(b.cell.backend));
  const summary = make("summary", {}, make("span", { className: "id" }, id), make("span", { className: "verdicts" }, ...results.map(verdict)));
  summary.onclick = (event) => {
    event.preventDefault();
    onToggle();
  };
  summary.dataset.focus = `case ${id}`;
  return make("details", { open: isOpen }, summary, isOpen && aboutCase(results));
}

function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value);
  return make("dl", {}, ...given.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)]));
}

function aboutCase(results) {
  const [worst] = [...results].sort(byStatus); // a bad result also has the values that were drawn
  const shared = facts({ test: worst.location, inputs: worst.inputs, attributes: worst.attrs });
  return make("div", { className: "about" }, shared, ...results.map(aboutResult));
}

function aboutResult(row) {
  const cause = row.cause && link({ cause: row.cause.name }, {}, row.cause.title);
  return make(
    "div",
    { className: "result" },
    make("h2", {}, make("span", { className: row.kind }, row.status), ` on ${row.cell.backend}`),
    row.message && make("p", {}, row.message),
    make(
      "div",
      { className: "evidence" },
      row.picture && heatMap(...row.picture),
      facts({ cause, tolerance: row.tolerance, tags: row.tags, notes: row.notes, "backend's time": timeText(row.seconds) }),
    ),
    row.detail && make("pre", {}, row.detail),
    rerun(row),
  );
}

function rerun(row) {
  if (!row.rerun) return null;
  const command = row.rerun.replace("\0", () => row.id);
  const text = make("pre", {}, command);
  const copy = make("button", {}, "copy");
  copy.onclick = async () => {
    getSelection().selectAllChildren(text);
    await navigator.clipboard?.writeText(command);
    if (navigator.clipboard) copy.textContent = "copied";
  };
  return make("div", { className: "rerun" }, text, copy);
}

const shade = (level) => `rgba(214, 40, 40, ${level && 0.2 + 0.08 * level})`;

function heatMap(output, shape, index) {
  const lines = data.texts[index].split("\n");
  if (!shape.length || !/[b-k]/.test(data.texts[index])) return null;
  const canvas = make("canvas", { width: lines[0].length, height: lines.length });
  canvas.style.height = `${Math.max(32, 10 * lines.length)}px`;
  const pen = canvas.getContext("2d");
  lines.forEach((line, y) =>
    [...line].forEach((letter, x) => {
      pen.fillStyle = shade(letter.charCodeAt(0) - 97);
      pen.fillRect(x, y, 1, 1);
    }),
  );
  const axis = (className, ...words) => make("small", { className }, ...words.map((word) => make("span", {}, `${word}`)));
  // The last axis that is longer than 1 runs across, and those before it down.
  const across = Math.max(0, shape.findLastIndex((size) => size > 1));
  const outer = shape.slice(0, across);
  const ends = lines.length > 1 ? [outer.map(() => 0), outer.map((size) => size - 1)].map((at) => `[${at.join(", ")}]`) : [];
  const legend = [[0, "none"], [1, "a few"], [5, "half"], [10, "all"]].map(([level, words]) => {
    const swatch = make("i");
    swatch.style.background = shade(level);
    return make("span", {}, swatch, words);
  });
  return make(
    "figure",
    {},
    make("figcaption", {}, make("small", {}, `Where ${output}[${shape.join(", ")}] is wrong`)),
    axis("down", ...ends),
    canvas,
    axis("across", 0, `axis ${across}`, shape[across] - 1),
    make("small", { className: "legend" }, "wrong:", ...legend),
  );
}
