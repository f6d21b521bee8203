// Builds the table, with a row for each operator, and a column for each range of combinations.

// A cell tells of the problem that a filter asks for, or else of the worst one that its mark is due to.
function cellWords(answer, untried, view) {
  const told = answer.problems.find(({ harm }) => [view.status, view.route].includes(harm)) ?? answer.reasons[0];
  if (!told && untried.length) return el("span", { class: "why untried" }, counted("untried", untried.length));
  if (!told) return answer.gap && el("span", { class: "why" }, label(`gap:${answer.gap}`));
  const others = answer.reasons.filter((problem) => problem !== told).length;
  return [el("span", { class: "why" }, said(told.sentence), others && ` ${counted("moreCauses", others)}`), told.needsExample && exampleView(told.call)];
}

function cellView(scope, column, view) {
  const [answer, sides] = [answerOf(scope, column), sideAnswersOf(scope, column)];
  // A row that the Route filter lists for a further use says so.
  const slowSides = sides.filter((side) => !answer.slowRoutes.length && side.slowRoutes.some(([route]) => route === view.route));
  const spoken = [
    `${titleOf(scope)}, ${nameOf(column)}${label(":")}${markWords(answer.mark, column)}`,
    ...answer.problems.map((problem) => said(problem.sentence)),
    ...sides.map((side) => sideTag(side, column).title),
  ].join("\n");
  return el("td", toned(answer.mark, column),
    el("button", { type: "button", tabindex: -1, "data-cell": pathOf(scope, column), title: spoken, "aria-label": spoken },
      el("span", { class: "marks" },
        el("strong", {}, el("span", { class: "symbol" }, column.symbols[answer.mark]), el("span", { class: "word" }, ` ${markWords(answer.mark, column)}`)),
        answer.slowRoutes.map(routeTag), notesOf(scope, column).length && el("small", { class: "badge" }, label("note"))),
      cellWords(answer, supportOf(scope, column).untried.filter(inUse(scope)), view),
      slowSides.map((side) => el("span", { class: "why" }, label(`use:${side.use}`), label(":"), label(`badge:${view.route}`))),
      sides.length && el("span", { class: "marks sides" }, sides.map((side) => sideTag(side, column)))));
}

const cellsView = (scope, ranges, view) => ranges.map((range) => cellView(scope, range.at(-1), view));

// An opened operator has its history, and a row for each dtype.
function openedRows(row, ranges, view) {
  const history = historyView(row, shownColumns(view));
  const scopes = (row.dtype ? [] : dtypesOf(row.op)).map((dtype) => ({ ...row, dtype })).filter(isTested);
  const isRare = (scope) => !row.op.usualDtypes.includes(scope.dtype);
  return [
    history && el("tr", { class: "history" }, el("td", { colspan: ranges.length + 1 }, history)),
    ...scopes.map((scope) => el("tr", { class: "dtype" },
      el("th", { scope: "row" }, el("span", { class: "name" }, scope.dtype), isRare(scope) && el("small", {}, ` ${label("rareDtype")}`)), cellsView(scope, ranges, view))),
  ].filter(Boolean);
}

function operatorRows(row, ranges, view, open) {
  const name = el("button", { type: "button", tabindex: -1, "data-op": row.op.name, "aria-expanded": open },
    el("span", { class: "name" }, row.op.name), row.calls && el("small", {}, ` ${counted("calls", row.calls)}`));
  return [el("tr", { class: "operator" }, el("th", { scope: "row" }, name), cellsView(row, ranges, view)), open && openedRows(row, ranges, view)];
}

function headView(range) {
  const [first, last] = [range[0], range.at(-1)];
  const span = (name) => distinct([first[name], last[name]]).join(" – ");
  return el("th", { scope: "col", "data-evidence": last.evidence, title: range.map((column) => column.name).join("\n") },
    el("span", { class: "library" }, `${last.library} `),
    el("span", { class: "release" }, span("short").split(/(?=\.post)/).map((part) => [part, el("wbr")])), el("br"), evidenceTag(last), " ",
    el("small", {}, [last.cann && `CANN ${span("cann")}`, last.chip.replace("Ascend", ""), range.length > 1 && label("releases", range.length)].filter(Boolean).join(" · ")));
}

const familyName = (family) => (chinese && data.chineseFamilies[family]) || family[0].toUpperCase() + family.slice(1);

// Yields the head, then each family, so that a large grid can be built as it is scrolled to.
function* gridParts(rows, ranges, view, opened) {
  if (rows.length) yield el("thead", {}, el("tr", {}, el("th", { scope: "col" }, label("operator")), ranges.map(headView)));
  // A search's rows stay in the order of their match, and a workload's in that of their calls.
  for (const [family, members] of Map.groupBy(rows, (row) => (row.calls || row.isFound ? "" : row.op.family))) {
    yield el("tbody", {},
      family && el("tr", { class: "family" }, el("th", { scope: "rowgroup", colspan: ranges.length + 1 }, familyName(family))),
      members.map((row) => operatorRows(row, ranges, view, opened.includes(row.op.name))));
  }
}
