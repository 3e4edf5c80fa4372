// All that the page shows follows from its address, so that a link, a reload and Back give the same page.
const PAGE = 100;
const VIEWS = ["causes", "cases", "operators", "environment"];
const CONTROLS = [...FIELDS, "search", "order"];
const current = () => new URLSearchParams(location.hash.slice(1));

function address(state) {
  return `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;
}

// A change of filter starts the list afresh.
const changed = (changes) => ({ ...Object.fromEntries(current()), shown: "", open: "", ...changes });

function link(state, properties, ...children) {
  return make("a", { href: address(state), ...properties }, ...children);
}

function go(state, isSameStep = false) {
  if (address(state) !== (location.hash || "#")) history[isSameStep ? "replaceState" : "pushState"](null, "", address(state));
  draw();
}

function viewOf(state) {
  if (VIEWS.includes(state.get("view"))) return state.get("view");
  return causes.length && ![...FILTERS, "order", "open"].some((key) => state.has(key)) ? "causes" : "cases";
}

function drawStatuses(state, candidates) {
  const wanted = statusesIn(state);
  const own = grouped(candidates, (row) => row.status);
  const buttons = data.statuses.filter((status) => own.has(status) || wanted.includes(status)).map((status) => {
    const button = make("button", { className: kindOf(status) }, `${figure(tally(own.get(status) ?? []))} ${status}`);
    const toggled = wanted.includes(status) ? wanted.filter((each) => each !== status) : [...wanted, status];
    button.setAttribute("aria-pressed", wanted.includes(status));
    button.dataset.focus = status;
    button.onclick = () => go(changed({ status: toggled.join(",") }));
    return button;
  });
  $("statuses").replaceChildren(...buttons);
}

function drawViews(view, selected, ids) {
  const counts = { causes: new Set(selected.map((row) => row.cause).filter(Boolean)).size, cases: ids.length };
  const tabs = VIEWS.map((name) => {
    const tab = link({ ...Object.fromEntries(current()), view: name }, {}, name, name in counts && ` (${figure(counts[name])})`);
    if (name === view) tab.setAttribute("aria-current", "page");
    tab.dataset.focus = name;
    $(name).hidden = name !== view;
    return tab;
  });
  $("views").replaceChildren(...tabs);
}

function drawCases(state, ids) {
  const open = state.get("open");
  const shown = Math.max(Number(state.get("shown")) || 0, PAGE);
  const listed = ids.slice(0, shown);
  if (resultsOf.has(open) && !listed.includes(open)) listed.unshift(open);
  const keeping = (changes) => ({ ...Object.fromEntries(current()), view: "cases", ...changes });
  const entries = listed.map((id) => caseEntry(id, id === open, () => go(keeping({ open: id === open ? "" : id }))));
  $("list").replaceChildren(...(entries.length ? entries : [make("p", {}, "No case is selected.")]));
  $("more").hidden = shown >= ids.length;
  $("more").onclick = () => go(keeping({ shown: shown + PAGE }), true);
}

function draw() {
  const state = current();
  const focus = document.activeElement.dataset?.focus;
  for (const key of CONTROLS) if ($(key).value !== (state.get(key) ?? "")) $(key).value = state.get(key) ?? "";
  $("differ").checked = state.has("differ");
  const candidates = select(state);
  const wanted = statusesIn(state);
  const selected = wanted.length ? candidates.filter((row) => wanted.includes(row.status)) : candidates;
  const listed = selected.filter((row) => "id" in row);
  const ids = [...new Set(listed.map((row) => row.id))];
  const total = rows.length + tally(unlisted);
  const beyond = unlisted.length ? `; ${figure(total - rows.length)} are counted, but not listed or searched` : "";
  $("count").textContent = `${figure(tally(selected))} of ${figure(total)} results${beyond}`;
  $("clear").hidden = !FILTERS.some((key) => state.has(key));
  $("clear").href = address({ view: state.get("view"), order: state.get("order") });
  const cause = causes.find((each) => each.name === state.get("cause"));
  $("chosen-cause").replaceChildren(...(cause ? [make("small", {}, "cause: "), cause.title] : []));
  drawStatuses(state, candidates);
  if (backends.length > 1) drawTotals(selected);
  const view = viewOf(state);
  drawViews(view, selected, ids);
  if (view === "causes") drawCauses(selected);
  if (view === "cases") drawCases(state, ids);
  if (view === "operators") [drawMatrix, drawHistogram].forEach((drawPart) => drawPart(selected));
  // What had the keyboard has been made anew.
  [...document.querySelectorAll("[data-focus]")].find((node) => node.dataset.focus === focus)?.focus({ preventScroll: true });
}

function arrive() {
  isTyping = false;
  draw();
  if (!$("cases").hidden) $("list").querySelector("details[open]")?.scrollIntoView({ block: "nearest" });
}

let isTyping = false; // a search is one step back, however many keys it took
for (const key of FIELDS) $(key).append(...distinct(key).filter(Boolean).map((value) => make("option", { value }, value)));
for (const key of [...FIELDS, "order"]) $(key).onchange = () => go(changed({ [key]: $(key).value }));
$("differ").onchange = () => go(changed({ differ: $("differ").checked && "yes" }));
$("search").oninput = () => {
  go(changed({ search: $("search").value }), isTyping);
  isTyping = true;
};
$("search").onblur = () => (isTyping = false);
$("filters").onsubmit = (event) => event.preventDefault();
for (const id of ["backend", "differing", "by-backend"]) $(id).hidden = backends.length < 2;
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target === $("search")) return;
  event.preventDefault();
  $("search").focus();
  $("search").select();
});
addEventListener("hashchange", arrive);
arrive();
