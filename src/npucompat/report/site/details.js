// Tells in words of one operator, and of what changed between two columns.

const shellWord = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
const copyable = (text) => el("div", { class: "copyable" }, el("pre", {}, text), el("button", { type: "button", "data-copy": "" }, label("copy")));
const titleOf = ({ op, variant, dtype }) => [op.name, variant && label(variant), dtype].filter(Boolean).join(" · ");
const worstFirst = (groups) => [...groups.values()]
  .map((own) => ({ own, rank: Math.min(...own.map((one) => one.rank)), cases: total(own, (one) => one.cases) }))
  .sort((one, other) => one.rank - other.rank || other.cases - one.cases)
  .map(({ own }) => own);
const byRank = (one, other) => one.rank - other.rank;

function problemView(problem, brief) {
  const { id, isTest, call, detail, error, flaky, way } = exampleOf(problem);
  const isRoute = !STATES.has(problem.marks[0]);
  const command = !isTest && problem.marks[0] !== "not-run" && `npucompat repro ${shellWord(id)}`;
  return el("article", {},
    el("h3", {}, markTag(problem.marks), " ", faultOf(problem), " ", el("small", {}, counted("cases", problem.cases), flaky && ` · ${label("flaky")}`)),
    el("p", { class: "condition" }, conditionOf(problem)),
    !brief && [el("pre", { class: "call" }, call), !isRoute && detail && el("p", { class: "message" }, detail), error && el("p", { class: "message" }, label("size", error))],
    way && el("div", { class: "workaround" },
      el("strong", {}, label("workaround")), said(way.remedy), " ", el("small", {}, stateTag(way.status)), !brief && el("pre", { class: "call" }, way.call)),
    !brief && command && el("details", {}, el("summary", {}, label("repro")),
      problem.snippet && [el("p", {}, label("snippet")), copyable(problem.snippet)], el("p", {}, label("exact")), copyable(command)));
}

function noteView([text, link]) {
  return el("p", { class: "note" }, text, " ", /^https?:\/\//.test(link) && el("a", { href: link, rel: "noopener noreferrer" }, link));
}

function verdictView(scope, column, brief) {
  const { shown } = summaryOf(scope, column);
  return [
    el("p", { class: "verdict" }, el("strong", {}, stateTag(shown)), " ", said(STATES.get(shown).means)),
    column.notRun && el("p", { class: "cause" }, column.notRun),
    notesOf(scope, column).map(noteView),
    el("div", { class: "problems" }, problemsOf(scope, column).map((problem) => problemView(problem, brief))),
  ];
}

// Names the variants that these changes are in, and their dtypes unless that is all of them.
function whereOf(scope, changes) {
  const named = (indices, part) => distinct(indices.map((index) => scope.op.keys[index][part]));
  const indices = changes.map((change) => change.index);
  const dtypes = named(indices, 1).length < named(scope.indices, 1).length ? named(indices, 1) : [];
  return [named(indices, 0).map((variant) => label(variant)), dtypes].filter((part) => part.length).map((part) => part.join(", ")).join(" · ");
}

function historyView(scope, columns) {
  const steps = columns.length === 2 ? [columns] : columns.filter((column) => column.previous !== null).map((column) => [data.columns[column.previous], column]);
  const items = steps.flatMap(([older, newer]) => [...Map.groupBy(changesOf(scope, older, newer).sort(byRank), (change) => change.topic).values()].map((own) => (
    el("li", { "data-kind": own[0].kind }, el("span", { class: "name" }, nameOf(newer)), " ", el("strong", {}, label(`kind:${own[0].kind}`)), " ",
      said(own[0].title), " ", el("small", {}, `${counted("cases", total(own, (change) => change.cases))} · ${whereOf(scope, own)}`))
  )));
  return items.length ? el("ul", { class: "changes" }, items) : null;
}

function detailsView(scope, column) {
  const cells = cellsOf(scope, column);
  const routes = [...Map.groupBy(cells.flatMap((cell) => cell.routes), ([route]) => route)].map(([route, own]) => [route, total(own, ([, count]) => count)]);
  const unconstrained = total(cells, (cell) => cell.unconstrained);
  const facts = [
    ["tested", cells.some((cell) => cell.cases) && `${counted("cases", total(cells, (cell) => cell.cases))} · ${distinct(scope.indices.map((index) => scope.op.keys[index][1])).join(", ")}`],
    ["route", routes.sort((one, other) => other[1] - one[1]).map(([route, count]) => label("inCases", label(route), count)).join(label(";"))],
    ["kernels", distinct(cells.flatMap((cell) => cell.kernels)).join(", ")],
    ["unconstrained", unconstrained && label("mayRefuse", unconstrained)],
    ["history", historyView(scope, data.columns)],
  ].filter(([, value]) => value);
  return [
    el("header", {}, el("h2", { id: "details-title", class: "name" }, titleOf(scope)), el("button", { type: "button", "data-close": "" }, label("close"))),
    el("div", {},
      el("p", { class: "versions" }, evidenceTag(column), ` ${said(column.versions)}`),
      verdictView(scope, column, false),
      el("dl", {}, facts.map(([term, value]) => [el("dt", {}, label(term)), el("dd", {}, value)]))),
  ];
}

function answerView(scope, columns) {
  const column = columns.findLast((one) => cellsOf(scope, one).some((cell) => cell.cases)) ?? columns.at(-1);
  return el("div", { class: "card" },
    el("h2", {}, el("span", { class: "name" }, titleOf(scope)),
      el("small", {}, ` ${label("on", nameOf(column))} `), evidenceTag(column), " ", detailsLink(scope, column, label("details"))),
    verdictView(scope, column, true));
}

function nothingView(view) {
  const isUnknown = view.q.trim() && !searched(view.q).size;
  const near = isUnknown ? distinct(lookUp(view.q).names.flatMap((entry) => entry.near)) : [];
  return el("div", { class: "card" },
    el("p", {}, isUnknown ? label("notTested", view.q.trim().slice(0, 80)) : label("noRow")),
    near.length && el("p", {}, label("near"), near.map((name) => [" ", el("button", { type: "button", class: "link name", "data-search": name }, name)])));
}

// Operators that share a condition share a line.
function operatorLines(entries, column) {
  return [...Map.groupBy(entries, (entry) => entry.when)].map(([when, own]) => el("p", { class: "operators" },
    own.map(({ scope }) => [detailsLink(scope, column, el("span", { class: "name" }, scope.op.name)), " "]), el("small", {}, when)));
}

const foldedView = (open, summary, content) => el("details", open ? { open: "" } : {}, el("summary", {}, summary), content);
const tally = (cases, ops) => el("small", {}, ` ${counted("cases", cases)} · ${counted("operators", ops)}`);

function topicView(changes, scopes, older, newer, open) {
  const { kind, title, fault } = changes[0];
  const column = kind === "fix" ? older : newer;
  const entries = [...Map.groupBy(changes, (change) => change.op)].map(([op, own]) => {
    const problem = problemsOf({ op, indices: own.map((change) => change.index) }, column).find((one) => one.fault === fault);
    return { scope: scopes.get(op), when: problem ? conditionOf(problem) : whereOf(scopes.get(op), own) };
  });
  return foldedView(open, [said(title), tally(total(changes, (change) => change.cases), entries.length)], operatorLines(entries, column));
}

function comparisonView(rows, [older, newer]) {
  const heading = el("h2", {}, `${nameOf(older)} → ${nameOf(newer)} `, evidenceTag(newer));
  const table = data.pairs[older.index][newer.index];
  if (typeof table === "string") return el("div", { class: "card", id: "comparison" }, heading, el("p", {}, label("cannotTell", label(`why:${table}`))));
  const scopes = new Map(rows.map((row) => [row.op, row]));
  const changes = rows.flatMap((row) => changesOf(row, older, newer)).sort(byRank);
  const kinds = [...Map.groupBy(changes, (change) => change.kind)].map(([kind, own]) => el("div", { "data-kind": kind }, foldedView(kind === "regression",
    [el("strong", {}, label(`kind:${kind}`)), tally(total(own, (change) => change.cases), distinct(own.map((change) => change.op)).length)],
    worstFirst(Map.groupBy(own, (change) => change.topic)).map((alike, at) => topicView(alike, scopes, older, newer, kind === "regression" && at < 8)))));
  return el("div", { class: "card", id: "comparison" }, heading,
    [older, newer].map((column) => column.notRun && el("p", { class: "cause" }, `${nameOf(column)}: ${column.notRun}`)),
    !changes.some((change) => change.kind === "regression") && el("p", {}, label("noRegression")), kinds, el("p", {}, el("small", {}, label("checkTells"))));
}
