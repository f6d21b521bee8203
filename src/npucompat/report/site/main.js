// Keeps the page and the URL's fragment in step, and handles the user's input.

const byId = (id) => document.getElementById(id);
const [form, grid, dialog] = ["filters", "grid", "details"].map(byId);
const FIELDS = ["q", "dtype", "variant", "status", "route", "a", "b", "kind", "differ", "older", "releases", "panel", "open", "cell", "lang"];
// Up to this many columns are never folded into ranges.
const FEW_COLUMNS = 6;
// A column needs this many pixels for words, for badges, and for a symbol alone.
const WIDTHS = { words: 165, badges: 50, symbols: 17 };
// Laying out every cell of many columns at once would take seconds.
const CELLS_AT_A_TIME = 400;
const notes = byId("notes");
let view, rows, ranges, unbuilt;

function viewInUrl() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const found = Object.fromEntries(FIELDS.map((name) => [name, fragment.get(name) ?? ""]));
  return { ...found, a: columnNamed(found.a)?.name ?? found.a, b: columnNamed(found.b)?.name ?? found.b };
}

// A dialog is a step in the history, so that Back closes it.
function change(fields, isStep = false) {
  Object.assign(view, fields);
  history[isStep ? "pushState" : "replaceState"](isStep ? "dialog" : null, "", `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`);
}

const opened = () => view.open.split("/").filter(Boolean);
const fill = (element, ...content) => element.replaceChildren(...el("div", {}, content).childNodes);

function choices() {
  const releases = data.columns.map((column) => [column.name, nameOf(column)]);
  const worded = (values, section) => values.map((value) => [value, label(`${section}:${value}`)]);
  const routes = distinct(answers.flatMap((answer) => answer.routes.map(([route]) => route))).sort();
  return {
    a: releases, b: releases, dtype: distinct(data.operators.flatMap(dtypesOf)).map((dtype) => [dtype, dtype]), variant: worded(data.uses, "use"),
    status: [...worded(MARKS, "mark"), ...worded(HARMS, "status")], route: worded(routes, "route"),
  };
}

function drawFrame() {
  chinese = (view.lang || navigator.language).startsWith("zh");
  document.documentElement.lang = chinese ? "zh-CN" : "en";
  document.title = label("title");
  byId("language").textContent = chinese ? "English" : "中文";
  for (const element of document.querySelectorAll("[data-label]")) element.textContent = label(element.dataset.label);
  const missing = [];
  for (const [name, options] of Object.entries(choices())) {
    fill(form.elements[name], new Option(label(name === "a" ? "none" : "all"), ""), options.map(([value, text]) => new Option(text, value)));
    // A link may name a release or a dtype that this page does not have.
    if (view[name] && !options.some(([value]) => value === view[name])) {
      missing.push(label(["a", "b"].includes(name) ? "noRelease" : "noChoice", view[name].slice(0, 80)));
      view[name] = "";
    }
    form.elements[name].value = view[name];
  }
  const { release, name, column, scope } = subject();
  if (view.cell && !column) missing.push(label("noRelease", release.slice(0, 80)));
  else if (view.cell && !scope) missing.push(label("noChoice", name.slice(0, 80)));
  fill(byId("missing"), missing.map((text) => el("p", {}, text)));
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
  const panels = { legend: legendView, combinations: () => data.columns.map(combinationView), notes: () => notes };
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

function countStatuses(candidates, column) {
  form.querySelector("[data-label=status]").textContent = label("statusIn", nameOf(column));
  for (const option of [...form.elements.status.options].slice(1)) {
    const count = candidates.filter((row) => hasStatus(row, column, option.value)).length;
    option.textContent = `${label(`${MARKS.includes(option.value) ? "mark" : "status"}:${option.value}`)} (${count})`;
  }
}

function drawAnswer({ names, causes }, asked) {
  const older = columnNamed(view.a);
  fill(byId("answer"),
    older && comparisonView(rows, older, leadingColumn(view), view.kind || "regression"),
    names.length && answersView(names, asked), causes.length && causesView(causes),
    !rows.length && !names.length && el("div", { class: "card" }, el("p", {}, label("noRow"))));
}

function drawGrid() {
  const asked = withTypedDtype(view);
  const found = searched(asked);
  const [columns, candidates, leading] = [shownColumns(view), candidateRows(asked, found.listed), leadingColumn(view)];
  rows = candidates.filter((row) => hasStatus(row, leading, view.status));
  countStatuses(candidates, leading);
  byId("count").textContent = label("count", rows.length, operators.size);
  fill(byId("releases"), releasesView(view, rows));
  drawAnswer(found, asked);
  drawPanel();
  chooseRanges(columns);
  unbuilt = gridParts(rows, ranges, view, opened());
  grid.replaceChildren();
  buildMore();
  makeTabStop(grid.querySelector("button"));
}

function subject() {
  const [release, name = "", use = "", dtype = ""] = view.cell.split("/").map((part) => new URLSearchParams(`=${part}`).get(""));
  const scope = operators.has(name) && { op: operators.get(name), use: data.uses.includes(use) ? use : "", dtype };
  return { release, name, column: columnNamed(release), scope: scope && isTested(scope) && scope };
}

function drawDetails() {
  const { column, scope } = subject();
  if (!column || !scope) return dialog.close();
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

function choose(fields) {
  change(fields);
  drawFrame();
  drawGrid();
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
  status({ dataset }) {
    const [b, status] = JSON.parse(dataset.status);
    choose({ a: "", kind: "", b, status });
  },
  compare({ dataset }) {
    const [a, b, kind] = JSON.parse(dataset.compare);
    choose({ a, b, kind });
  },
  releases: () => choose({ releases: "1" }),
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
byId("language").addEventListener("click", () => choose({ lang: chinese ? "en" : "zh" }));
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
