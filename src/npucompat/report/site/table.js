// Builds the table, with a row for each operator, and a column for each range of combinations.

// The words in a cell tell of the problem that a filter asks for, or else of the worst one.
function cellWords(summary, problems, view) {
  const broken = problems.filter(({ marks }) => data.broken.includes(marks[0]));
  const asked = ![summary.shown, summary.state].includes(view.status) && problems.find(({ marks }) => marks.includes(view.status));
  const told = asked || (summary.state === "partial" && broken[0]);
  if (!told) return { text: label(summary.shown), more: 0 };
  const text = asked ? `${label(asked.marks[0])} ${conditionOf(asked)}` : label("except", conditionOf(told));
  return { text, asked, more: broken.filter((problem) => problem !== told).length };
}

function cellView(scope, column, view) {
  const [summary, problems] = [summaryOf(scope, column), problemsOf(scope, column)];
  const { text, asked, more } = cellWords(summary, problems, view);
  const badges = summary.marks.map(([route, whole]) => {
    const problem = !whole && summary.state !== "partial" && !asked && problems.find(({ marks }) => marks[0] === route);
    return routeTag(route, whole, problem && summary.marks.length === 1 ? conditionOf(problem) : "");
  });
  if (summary.routes.includes(view.route) && !summary.marks.some(([route]) => route === view.route)) badges.push(el("small", { class: "badge" }, view.route));
  // What happens in a graph is no part of the operator's state.
  const isInGraph = ({ marks, parts }) => data.broken.includes(marks[0]) && parts.some(([index]) => scope.op.keys[index][0] === "graph");
  if (!scope.variant && problems.some(isInGraph)) badges.push(el("small", { class: "badge" }, label("mark:graph")));
  const spoken = [
    `${[scope.op.name, scope.variant, scope.dtype].filter(Boolean).join(" ")}, ${nameOf(column)}: ${label(summary.shown)}`,
    ...problems.map((problem) => `${faultOf(problem)}${label(":")}${conditionOf(problem)}`),
  ].join("\n");
  return el("td", { "data-state": summary.shown },
    el("button", { type: "button", tabindex: -1, "data-cell": pathOf(scope, column), title: spoken, "aria-label": spoken },
      el("span", { class: "symbol" }, STATES.get(summary.shown).symbol), asked && markTag(asked.marks), el("span", { class: "word" }, text),
      more && el("small", { class: "badge more" }, `+${more}`), badges,
      notesOf(scope, column).length && el("small", { class: "badge" }, label("note"))));
}

const cellsView = (scope, ranges, view) => ranges.map((range) => cellView(scope, range.at(-1), view));

function openedRows(row, ranges, view) {
  const history = historyView(row, shownColumns(view));
  const rows = history ? [el("tr", { class: "history" }, el("td", { colspan: ranges.length + 1 }, history))] : [];
  const wanted = row.indices.map((index) => scopeOf(row.op, ...row.op.keys[index])).filter((scope) => isWanted(scope, shownColumns(view), view));
  for (const [variant, scopes] of Map.groupBy(wanted, (scope) => scope.variant)) {
    rows.push(
      el("tr", { class: "variant" }, el("th", { scope: "row" }, label(variant)), cellsView(scopeOf(row.op, variant, row.dtype), ranges, view)),
      ...(row.dtype ? [] : scopes).map((scope) => el("tr", { class: "dtype" }, el("th", { scope: "row", class: "name" }, scope.dtype), cellsView(scope, ranges, view))),
    );
  }
  return rows;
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
    el("span", { class: "release" }, span("short").split(/(?=\.post)/).map((part) => [part, el("wbr")])), " ", evidenceTag(last),
    el("small", {}, [last.cann && `CANN ${span("cann")}`, last.chip.replace("Ascend", ""), range.length > 1 && label("releases", range.length)].filter(Boolean).join(" · ")),
    range.length === 1 && barView(last));
}

const familyName = (family) => (chinese && data.chineseFamilies[family]) || family[0].toUpperCase() + family.slice(1);

// Yields the head, then each family, so that a large grid can be built as it is scrolled to.
function* gridParts(rows, ranges, view, opened) {
  if (rows.length) yield el("thead", {}, el("tr", {}, el("th", { scope: "col" }, label("operator")), ranges.map(headView)));
  // A search's rows stay in the order of their match, and a workload's in that of their calls.
  for (const [family, members] of Map.groupBy(rows, (row) => (row.calls || row.rank !== undefined ? "" : row.op.family))) {
    yield el("tbody", {},
      family && el("tr", { class: "family" }, el("th", { scope: "rowgroup", colspan: ranges.length + 1 }, familyName(family))),
      members.map((row) => operatorRows(row, ranges, view, opened.includes(row.op.name))));
  }
}
