// Keeps the page and the URL's fragment in step, and handles the user's input.

const byId = (id) => document.getElementById(id);
const [form, grid, dialog] = ["filters", "grid", "details"].map(byId);
const FIELDS = ["q", "dtype", "variant", "status", "route", "a", "b", "differ", "open", "cell", "lang", "theme"];
let view;

function readView() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  view = Object.fromEntries(FIELDS.map((name) => [name, fragment.get(name) ?? ""]));
}

function change(fields) {
  Object.assign(view, fields);
  window.history.replaceState(null, "", `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`);
}

const opened = () => view.open.split("/").filter(Boolean);

function drawFrame() {
  chinese = (view.lang || navigator.language).startsWith("zh");
  document.documentElement.lang = chinese ? "zh-CN" : "en";
  document.documentElement.dataset.theme = view.theme;
  document.title = label("title");
  byId("language").textContent = chinese ? "English" : "中文";
  for (const element of document.querySelectorAll("[data-label]")) element.textContent = label(element.dataset.label);
  byId("caveats").replaceChildren(...caveatItems());
  byId("combinations").replaceChildren(...data.columns.map(combinationView));
  const states = new Set([...data.cells.map((cell) => cell.state), ...data.failures.map((failure) => failure[1]), "partial"]);
  const names = data.columns.map((column) => column.name);
  const choices = {
    dtype: data.keys.map((key) => key.dtype), variant: data.keys.map((key) => key.variant), a: names, b: names,
    status: data.states.filter((state) => states.has(state)), route: data.cells.map((cell) => cell.route).filter(Boolean).sort(),
  };
  byId("legend").replaceChildren(...choices.status.map((state) => stateTag(state)));
  for (const [name, values] of Object.entries(choices)) {
    const text = (value) => (values === names ? `#${names.indexOf(value) + 1} ${value}` : label(value));
    form.elements[name].replaceChildren(new Option(label("all"), ""), ...[...new Set(values)].map((value) => new Option(text(value), value)));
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

// Laying out every cell of many columns at once would take seconds.
const CELLS_AT_A_TIME = 3000;
let unbuilt;

function buildMore() {
  for (let built = 0; built < CELLS_AT_A_TIME;) {
    const part = unbuilt.next().value;
    if (!part) return;
    grid.append(part);
    built += part.querySelectorAll("td").length;
  }
}

function drawGrid() {
  const rows = shownOperators(view);
  byId("count").textContent = label("count", rows.length, keysOf.size);
  unbuilt = gridParts(rows, shownColumns(view), opened());
  grid.replaceChildren();
  buildMore();
  makeTabStop(grid.querySelector("button"));
}

function drawDetails() {
  const [name, op, variant = view.variant, dtype = view.dtype] = view.cell.split("/");
  const column = data.columns.find((candidate) => candidate.name === name);
  const keys = (keysOf.get(op) ?? []).filter((key) => (!variant || key.variant === variant) && (!dtype || key.dtype === dtype));
  if (!column || !keys.length) return dialog.close();
  dialog.replaceChildren(...detailsView(column, keys, [op, variant, dtype].filter(Boolean).join(" / ")));
  return dialog.open || dialog.showModal();
}

function drawAll() {
  readView();
  drawFrame();
  drawGrid();
  drawDetails();
}

function toggle(button) {
  const { op } = button.dataset;
  const open = !opened().includes(op);
  change({ open: (open ? [...opened(), op] : opened().filter((other) => other !== op)).join("/") });
  const row = button.closest("tr");
  while (row.nextElementSibling?.matches(":not(.operator)")) row.nextElementSibling.remove();
  button.setAttribute("aria-expanded", open);
  if (open) row.after(...openedRows(shownOperators(view).find((shown) => shown.op === op), shownColumns(view)));
}

byId("scroller").addEventListener("scroll", ({ target }) => {
  if (target.scrollTop + 3 * target.clientHeight > target.scrollHeight) buildMore();
});
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target }) => {
  change({ [target.name]: target.type === "checkbox" ? (target.checked ? "1" : "") : target.value });
  drawGrid();
});
grid.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (!button) return;
  makeTabStop(button);
  if (button.dataset.op) return toggle(button);
  change({ cell: button.dataset.cell });
  drawDetails();
});
grid.addEventListener("keydown", (event) => {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  if (!step) return;
  event.preventDefault();
  const cell = event.target.closest("td, th");
  const place = cell.cellIndex + step[1];
  let next;
  for (let at = cell.parentElement.rowIndex + step[0]; grid.rows[at] && !next; at += step[0] || Infinity) {
    next = grid.rows[at].cells[place]?.querySelector("button");
  }
  if (next) makeTabStop(next);
  next?.focus();
});
dialog.addEventListener("click", ({ target }) => target.matches("[data-close]") && dialog.close());
dialog.addEventListener("close", () => dialog.open || change({ cell: "" }));
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input") || dialog.open) return;
  event.preventDefault();
  form.elements.q.focus();
});
byId("language").addEventListener("click", () => {
  change({ lang: chinese ? "en" : "zh" });
  drawAll();
});
byId("theme").addEventListener("click", () => {
  const dark = view.theme ? view.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  change({ theme: dark ? "light" : "dark" });
  document.documentElement.dataset.theme = view.theme;
});
window.addEventListener("hashchange", drawAll);
drawAll();
