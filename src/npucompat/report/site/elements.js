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
const nameOf = (column) => (isAlone(column) ? column.short : column.name);
const pathOf = ({ op, use, dtype }, column) => [column.name, op.name, use, dtype].map(encodeURIComponent).join("/").replace(/\/+$/, "");
const detailsLink = (scope, column, ...text) => el("button", { type: "button", class: "link", "data-cell": pathOf(scope, column) }, text);
const foldedView = (open, summary, content) => el("details", open ? { open: "" } : {}, el("summary", {}, summary), content);
const exampleView = (call) => el("code", { class: "example" }, label("operator:example"), call);

// Only what an NPU did is said without a reservation.
function markWords(mark, { evidence }) {
  const hasReservation = mark !== "unknown" && Object.hasOwn(data.labels, `reservation:${evidence}`);
  return hasReservation ? label(`reservation:${evidence}`, label(`mark:${mark}`)) : label(`mark:${mark}`);
}

const toned = (mark, column) => ({ "data-mark": mark, "data-evidence": column.evidence });
const markTag = (mark, column) => el("strong", toned(mark, column), `${column.symbols[mark]} ${markWords(mark, column)}`);

function sideTag({ use, mark }, column) {
  const title = `${label(`use:${use}`)}${label(":")}${markWords(mark, column)}`;
  return el("small", { class: "side", title, ...toned(mark, column) }, el("span", {}, label(`use:${use}`)), ` ${column.symbols[mark]}`);
}

function routeTag([route, isWhole]) {
  const name = label(`badge:${route}`);
  return el("small", { class: isWhole ? "badge" : "badge partly", "data-route": route }, isWhole ? name : label("partly", name));
}

function legendView() {
  const [measured, dry] = [{ evidence: "npu", symbols: data.symbols }, { evidence: "dry", symbols: { works: data.emulatedSymbol } }];
  const marks = [
    ...MARKS.map((mark) => [markTag(mark, measured), label(`means:${mark}`)]),
    [markTag("works", dry), label("means:emulated")],
    [sideTag({ use: "backward", mark: "fails" }, measured), label("means:uses")],
    [label("rareDtype"), label("means:rare")],
    ...["cpu-fallback", "aclop"].map((route) => [routeTag([route, true]), label(`means:${route}`)]),
    [el("small", { class: "badge" }, label("note")), label("means:note")],
    ["▁ ◥ ▨", label("means:narrow")],
    ...[measured, dry].map((column) => [evidenceTag(column), label(`evidence:${column.evidence}`)]),
  ];
  return el("dl", { id: "legend" }, marks.map(([mark, means]) => el("div", {}, el("dt", {}, mark), el("dd", {}, means))));
}
