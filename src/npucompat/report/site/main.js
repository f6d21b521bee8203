// Keeps the page and the URL's fragment in step, and handles the user's input.

const byId = (id) => document.getElementById(id);
const [form, grid, dialog] = ["filters", "grid", "details"].map(byId);
const FIELDS = ["q", "dtype", "variant", "status", "route", "a", "b", "differ", "older", "panel", "open", "cell", "lang"];
// Up to this many columns are never folded into ranges.
const FEW_COLUMNS = 6;
// A column needs this many pixels for words, for badges, and for a symbol alone.
const WIDTHS = { words: 130, badges: 50, symbols: 17 };
// Laying out every cell of many columns at once would take seconds.
const CELLS_AT_A_TIME = 1200;
let view, rows, ranges, unbuilt;

function viewInUrl() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(FIELDS.map((name) => [name, fragment.get(name) ?? ""]));
}

// A dialog is a step in the history, so that Back closes it.
function change(fields, isStep = false) {
  Object.assign(view, fields);
  history[isStep ? "pushState" : "replaceState"](isStep ? "dialog" : null, "", `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`);
}

const opened = () => view.open.split("/").filter(Boolean);
const fill = (element, ...content) => element.replaceChildren(...el("div", {}, content).childNodes);

function drawFrame() {
  chinese = (view.lang || navigator.language).startsWith("zh");
  document.documentElement.lang = chinese ? "zh-CN" : "en";
  document.title = label("title");
  byId("language").textContent = chinese ? "English" : "中文";
  for (const element of document.querySelectorAll("[data-label]")) element.textContent = label(element.dataset.label);
  fill(byId("caveats"), data.caveats.map((caveat) => el("li", {}, said(caveat))));
  const marks = data.operators.flatMap((op) => op.outcomes.flatMap((outcome) => outcome[2].flatMap((problem) => problem[1])));
  const states = new Set([...data.summaries.flatMap(({ shown, state }) => [shown, state]), ...marks]);
  const [names, keys] = [data.columns.map((column) => column.name), data.operators.flatMap((op) => op.keys)];
  const choices = {
    variant: keys.map((key) => key[0]), dtype: keys.map((key) => key[1]), a: names, b: names,
    status: [...STATES.keys()].filter((state) => states.has(state)), route: data.summaries.flatMap((summary) => summary.routes).sort(),
  };
  for (const [name, values] of Object.entries(choices)) {
    const text = (value) => (values === names ? nameOf(columnNamed(value)) : label(value));
    fill(form.elements[name], new Option(label(name === "a" ? "none" : "all"), ""), distinct(values).map((value) => new Option(text(value), value)));
    // A link may name a column or a dtype that this page no longer has.
    if (!values.includes(view[name])) view[name] = "";
    form.elements[name].value = view[name];
  }
  form.elements.q.value = view.q;
  form.elements.differ.checked = Boolean(view.differ);
}

// The grid is one stop for the Tab key; the arrow keys move within it.
function makeTabStop(button) {
  grid.querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
  button?.setAttribute("tabindex", 0);
}

function buildMore() {
  for (let built = 0; built < CELLS_AT_A_TIME;) {
    const part = unbuilt.next().value;
    if (!part) return false;
    grid.append(part);
    built += part.querySelectorAll("td").length;
  }
  return true;
}

function drawPanel() {
  const panels = { legend: legendView, combinations: () => data.columns.map(combinationView) };
  fill(byId("panel"), Object.hasOwn(panels, view.panel) && el("div", { class: "card" }, panels[view.panel]()));
  for (const button of document.querySelectorAll("[data-panel]")) button.setAttribute("aria-expanded", button.dataset.panel === view.panel);
}

// Where not all columns fit, the newest are shown, and the others on request.
function chooseRanges(columns) {
  const all = columns.length > FEW_COLUMNS ? rangesOf(columns, rows) : columns.map((column) => [column]);
  const width = grid.parentElement.clientWidth;
  const names = Math.round(Math.min(Math.max(width * 0.18, 128), 260));
  const fitting = Math.floor((width - names) / WIDTHS.symbols);
  ranges = view.older ? all : all.slice(-fitting);
  byId("older").hidden = ranges.length === all.length;
  byId("older").firstChild.textContent = label("older", all.length - ranges.length);
  grid.dataset.detail = Object.keys(WIDTHS).find((detail) => WIDTHS[detail] * ranges.length <= width - names) ?? "symbols";
  grid.style.cssText = `--names: ${names}px; min-width: ${names + WIDTHS.symbols * ranges.length}px`;
}

function drawGrid() {
  const columns = shownColumns(view);
  rows = shownRows(view);
  byId("count").textContent = label("count", rows.length, operators.size);
  const named = lookUp(view.q).names.flatMap((entry) => entry.ops);
  const isNamed = named.length === 1 && named[0] === rows[0]?.op.name;
  const compared = columnNamed(view.a) && columns.length === 2;
  fill(byId("answer"), !rows.length ? nothingView(view) : compared ? comparisonView(rows, columns) : isNamed && answerView(rows[0], columns));
  drawPanel();
  chooseRanges(columns);
  fill(byId("key"), keyView(new Set(rows.flatMap((row) => ranges.map((range) => summaryOf(row, range.at(-1)).shown)))));
  unbuilt = gridParts(rows, ranges, view, opened());
  grid.replaceChildren();
  buildMore();
  makeTabStop(grid.querySelector("button"));
}

function subject() {
  const [name, op, variant = "", dtype = ""] = view.cell.split("/").map((part) => new URLSearchParams(`=${part}`).get(""));
  return { column: columnNamed(name), scope: operators.has(op) && scopeOf(operators.get(op), variant, dtype) };
}

function drawDetails() {
  const { column, scope } = subject();
  if (!column || !scope?.indices?.length) return dialog.close();
  fill(dialog, detailsView(scope, column));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

function scrollToSubject() {
  const name = subject().scope?.op?.name ?? opened().at(-1);
  const found = () => grid.querySelector(`[data-op="${CSS.escape(name)}"]`);
  while (name && !found() && buildMore());
  const { top = 0 } = (name && found()?.getBoundingClientRect()) || {};
  if (top < 0 || top > innerHeight * 0.7) found().scrollIntoView({ block: "center" });
}

function drawAll() {
  view = viewInUrl();
  drawFrame();
  drawGrid();
  scrollToSubject();
  drawDetails();
}

function toggle(button) {
  const { op } = button.dataset;
  const open = !opened().includes(op);
  change({ open: (open ? [...opened(), op] : opened().filter((other) => other !== op)).join("/") });
  const row = button.closest("tr");
  while (row.nextElementSibling?.matches(":not(.operator)")) row.nextElementSibling.remove();
  button.setAttribute("aria-expanded", open);
  if (open) row.after(...openedRows(rows.find((shown) => shown.op.name === op), ranges, view));
}

function filter(fields) {
  change(fields);
  drawGrid();
  if (form.getBoundingClientRect().top < 0) form.scrollIntoView();
}

// A button's `data-` attribute chooses what a click on it does.
const ACTIONS = {
  op: toggle,
  close: () => dialog.close(),
  cell({ dataset: { cell } }) {
    change({ cell }, true);
    drawDetails();
  },
  panel({ dataset: { panel } }) {
    change({ panel: view.panel === panel ? "" : panel });
    drawPanel();
  },
  search({ dataset: { search } }) {
    form.elements.q.value = search;
    filter({ q: search });
  },
  // navigator.clipboard is missing on pages that are served without TLS.
  copy(button) {
    getSelection().selectAllChildren(button.previousSibling);
    if (document.execCommand("copy")) button.textContent = label("copied");
  },
};

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (grid.contains(button)) makeTabStop(button);
  ACTIONS[Object.keys(button?.dataset ?? {}).find((name) => Object.hasOwn(ACTIONS, name))]?.(button);
  if (target === dialog) dialog.close();
});
document.addEventListener("input", ({ target }) => filter({ [target.name]: target.type === "checkbox" ? (target.checked ? "1" : "") : target.value }));
form.addEventListener("submit", (event) => event.preventDefault());
byId("older").addEventListener("click", () => filter({ older: "1" }));
window.addEventListener("scroll", () => scrollY + 3 * innerHeight > document.body.scrollHeight && buildMore());
grid.addEventListener("keydown", (event) => {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  if (!step) return;
  event.preventDefault();
  const cell = event.target.closest("td, th");
  const index = cell.cellIndex + step[1];
  let next;
  for (let at = cell.parentElement.rowIndex + step[0]; grid.rows[at] && !next; at += step[0] || Infinity) {
    next = grid.rows[at].cells[index]?.querySelector("button");
  }
  if (next) makeTabStop(next);
  next?.focus();
});
dialog.addEventListener("close", () => {
  if (dialog.open || !view.cell) return;
  if (history.state === "dialog") history.back();
  else change({ cell: "" });
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input") || dialog.open) return;
  event.preventDefault();
  form.elements.q.focus();
});
byId("language").addEventListener("click", () => {
  change({ lang: chinese ? "en" : "zh" });
  drawFrame();
  drawGrid();
});
window.addEventListener("popstate", () => {
  const wanted = viewInUrl();
  if (FIELDS.some((name) => name !== "cell" && wanted[name] !== view[name]) || (wanted.cell && !history.state)) return drawAll();
  view = wanted;
  drawDetails();
});
let drawnWidth = innerWidth;
window.addEventListener("resize", () => {
  // A phone's height changes as it scrolls.
  if (innerWidth !== drawnWidth) drawGrid();
  drawnWidth = innerWidth;
});

byId("plain").remove();
for (const element of document.querySelectorAll("main, #language")) element.hidden = false;
drawAll();
