// Builds the small pieces of the page. All data goes in as text nodes, never as markup.

let chinese = false;
const said = (phrase) => phrase[Number(chinese)];

function label(name, ...values) {
  const text = Object.hasOwn(data.labels, name) ? said(data.labels[name]) : name;
  return values.length ? text.replace(/\{(\d)\}/g, (_, index) => values[index]) : text;
}

const counted = (name, count) => label(count === 1 ? `one:${name}` : name, count);

function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

const evidenceTag = (column) => el("span", { class: "evidence", "data-evidence": column.evidence }, label(`tag:${column.evidence}`));
const stateTag = (state, count = "") => el("span", { "data-state": state }, `${STATES.get(state).symbol} ${count} ${label(state)}`);
const routeTag = (route, whole, text = "") => el("small", { class: whole ? "badge" : "badge partly", "data-route": route }, label(`mark:${route}`), text && el("span", { class: "when" }, ` ${text}`));
const markTag = ([mark]) => (STATES.has(mark) ? el("span", { class: "symbol", "data-state": mark }, STATES.get(mark).symbol) : routeTag(mark, true));
const faultOf = (problem) => said(data.faults[problem.fault]);
const clausesOf = (problem) => distinct(problem.parts.flatMap((part) => part[2])).map((number) => data.clauses[number]);
const conditionOf = (problem) => clausesOf(problem).map(said).join(label(";"));
const isAlone = (column) => data.columns.every((other) => other === column || other.short !== column.short);
const nameOf = (column) => (isAlone(column) ? column.short : column.name);
const pathOf = ({ op, variant, dtype }, column) => [column.name, op.name, variant, dtype].map(encodeURIComponent).join("/").replace(/\/+$/, "");
const detailsLink = (scope, column, ...text) => el("button", { type: "button", class: "link", "data-cell": pathOf(scope, column) }, text);

// The short legend above the table has only the states that the table shows.
function keyView(shown) {
  return [...STATES].filter(([state]) => shown.has(state)).map(([state, { symbol }]) => (
    el("span", { "data-state": state }, `${symbol} ${label(Object.hasOwn(data.labels, `key:${state}`) ? `key:${state}` : state)}`)
  ));
}

function legendView() {
  const marks = [
    ...[...STATES].map(([state, { means }]) => [stateTag(state), said(means)]),
    ...["cpu-fallback", "aclop"].map((route) => [routeTag(route, true), label(`means:${route}`)]),
    [routeTag("cpu-fallback", false), label("means:partly")],
    ["aclnn · host · native", label("means:routes")],
    [el("small", { class: "badge" }, "+2"), label("means:more")],
    [el("small", { class: "badge" }, label("mark:graph")), label("means:graph")],
    [el("small", { class: "badge" }, label("note")), label("means:note")],
    ["▁ ▨", label("means:narrow")],
    ...["npu", "dry"].map((evidence) => [evidenceTag({ evidence }), label(`evidence:${evidence}`)]),
  ];
  return el("dl", { id: "legend" }, marks.map(([mark, means]) => el("div", {}, el("dt", {}, mark), el("dd", {}, means))));
}

function barView({ totals }) {
  const title = totals.map(([state, count]) => `${count} ${label(state)}`).join(", ");
  return totals.length && el("div", { class: "bar", title }, totals.map(([state, count]) => el("span", { "data-state": state, style: `flex: ${count}` })));
}

function combinationView(column) {
  const settings = Object.entries(column.facts).map(([name, value]) => `${name}=${value}`);
  return el("div", { class: "combination" },
    el("div", {},
      el("strong", { class: "name" }, `${column.name} `), evidenceTag(column), " ", el("time", {}, column.date),
      el("small", {}, said(column.versions)),
      column.unlisted && el("small", {}, label("unlisted", column.unlisted)),
      column.processor && el("details", {}, el("summary", {}, label("setup")), el("small", {}, [column.processor, ...settings].join(", ")))),
    el("div", {},
      barView(column),
      el("div", { class: "totals" }, column.totals.map(([state, count]) => stateTag(state, count))),
      column.notRun && el("div", { class: "cause" }, `${label("not-run")}: ${column.notRun}`)));
}
