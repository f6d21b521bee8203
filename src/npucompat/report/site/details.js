// Tells in words of one operator: in the dialog of a cell, and in the answer to a search.

// A name such as aclnnCast stands for hundreds of operators, whose rows follow anyway.
const MOST_ANSWERED = 8;
const shellWord = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
const copyable = (text) => el("div", { class: "copyable" }, el("pre", {}, text), el("button", { type: "button", "data-copy": "" }, label("copy")));
const titleOf = ({ op, use, dtype }) => [op.name, use && label(`use:${use}`), dtype].filter(Boolean).join(" · ");

function workaroundView([text, code]) {
  return el("div", { class: "workaround" }, el("strong", {}, label("operator:workaround")), said(text), code && el("pre", { class: "call" }, code));
}

function reproView({ id, harm, snippet }) {
  const isTest = id.split("/")[2] === "any";
  return !isTest && harm !== "not-run" && foldedView(false, label("repro"), [
    snippet && [el("p", {}, label("snippet")), copyable(snippet)], el("p", {}, label("exact")), copyable(`npucompat repro ${shellWord(id)}`),
  ]);
}

function problemView(problem, isBrief) {
  const { sentence, flaky, cause, call, message, error, workaround, needsExample } = problem;
  return el("article", {},
    el("p", { class: "sentence" }, said(sentence), flaky && el("small", {}, ` ${label("flaky")}`)),
    cause && el("p", { class: "known" }, said(cause)),
    isBrief ? needsExample && exampleView(call) : el("pre", { class: "call" }, call),
    (!isBrief || !cause) && message && el("p", { class: "message" }, message),
    !isBrief && error && el("p", { class: "message" }, label("size", error)),
    workaround && workaroundView(workaround), !isBrief && reproView(problem));
}

function noteView([text, link]) {
  return el("p", { class: "note" }, text, " ", /^https?:\/\//.test(link) && el("a", { href: link, rel: "noopener noreferrer" }, link));
}

function verdictView(answer, column) {
  return [
    markTag(answer.mark, column), label("."), answer.gap && `${label(`gap:${answer.gap}`)} `,
    answer.cases && el("small", {}, label("operator:counts", answer.working, answer.cases)),
  ];
}

function useView(answer, column, isMain) {
  const heading = [answer.use && `${label(`use:${answer.use}`)}${label(":")}`, verdictView(answer, column)];
  const content = answer.problems.map((problem) => problemView(problem, false));
  return el("div", { class: "use" }, content.length ? foldedView(isMain, heading, content) : el("p", {}, heading));
}

function asideView(name, own) {
  const heading = [label(`operator:${name}`), " ", el("small", {}, counted("causes", own.length))];
  return own.length && el("div", { class: `use ${name}` }, foldedView(false, heading, own.map((problem) => problemView(problem, false))));
}

function detailsView(scope, column) {
  const support = supportOf(scope, column);
  const facts = [
    ["tested", support.cases && `${counted("cases", support.cases)} · ${scope.dtype || dtypesOf(scope.op).join(", ")}`],
    ["route", answerOf(scope, column).routes.map(([route, count]) => label("inCases", label(`route:${route}`), count)).join(label(";"))],
    ["kernels", support.kernels],
    ["unknownLimits", support.unconstrained && label("operator:unconstrained", support.unconstrained)],
    ["history", historyView(scope, data.columns)],
  ].filter(([, value]) => value);
  return [
    el("header", {}, el("h2", { id: "details-title", class: "name" }, titleOf(scope)), el("button", { type: "button", "data-close": "" }, label("close"))),
    el("div", {},
      el("p", { class: "versions" }, evidenceTag(column), ` ${said(column.versions)}`),
      column.notRun && el("p", { class: "cause" }, column.notRun),
      notesOf(scope, column).map(noteView),
      allAnswersOf(scope, column).map((answer, at) => useView(answer, column, at === 0)),
      ["untried", "rare", "invalid"].map((name) => asideView(name, support[name].filter(inUse(scope)))),
      el("dl", {}, facts.map(([term, value]) => [el("dt", {}, label(term)), el("dd", {}, value)]))),
  ];
}

function operatorAnswer(scope, column, columns) {
  const name = el("span", { class: "name" }, scope.op.name);
  if (!isTested(scope)) return el("div", {}, name, label(":"), label("notTestedSo"));
  const [answer, sides, untried] = [answerOf(scope, column), sideAnswersOf(scope, column), supportOf(scope, column).untried.filter(inUse(scope))];
  const { unconstrained } = supportOf(scope, column);
  const isSame = columns.every((other) => !answerOf(scope, other).look || answerOf(scope, other).look === answer.look);
  return el("div", {},
    el("p", { class: "verdict" }, detailsLink(scope, column, name), label(":"), markTag(answer.mark, column), label("."),
      answer.gap && `${label(`gap:${answer.gap}`)} `, !isSame && el("small", {}, label("differsElsewhere")), " ",
      el("span", { class: "marks" }, sides.filter((side) => side.mark === "works").map((side) => sideTag(side, column)))),
    notesOf(scope, column).map(noteView), answer.problems.map((problem) => problemView(problem, true)),
    sides.filter((side) => side.mark !== "works").map((side) => el("p", { class: "aside" },
      label(`use:${side.use}`), label(":"), markTag(side.mark, column), label("."), side.reasons.length ? said(side.reasons[0].sentence) : label(`gap:${side.gap}`))),
    untried.length && el("div", { class: "aside" },
      foldedView(false, el("span", { class: "untried" }, counted("untried", untried.length)), untried.map((problem) => problemView(problem, true)))),
    unconstrained && el("p", { class: "aside" }, label("operator:unconstrained", unconstrained)));
}

function nameAnswer({ typed, ops, near }, view) {
  const [column, columns] = [leadingColumn(view), shownColumns(view)];
  const nearNames = near.map((name) => [" ", el("button", { type: "button", class: "link name", "data-search": name }, name)]);
  const scopes = ops.slice(0, MOST_ANSWERED).map((name) => ({ op: operators.get(name), use: view.variant, dtype: view.dtype }));
  return el("li", {},
    el("span", { class: "typed name" }, typed.slice(0, 80)),
    el("div", {},
      !ops.length && el("p", {}, label("notTested", typed.slice(0, 80)), near.length && [" ", label("near"), nearNames]),
      scopes.map((scope) => operatorAnswer(scope, column, columns)),
      ops.length > scopes.length && el("p", {}, label("more", ops.length - scopes.length))));
}

function answersView(names, view) {
  const column = leadingColumn(view);
  const scope = [view.dtype && label("inDtype", view.dtype), view.variant && label(`use:${view.variant}`)].filter(Boolean);
  return el("div", { class: "card" },
    el("h2", {}, [label("on", column.library, nameOf(column)), ...scope].join(" · "), " ", evidenceTag(column)),
    el("ul", { id: "answers" }, names.map((entry) => nameAnswer({ ...entry, ops: entry.ops.filter((name) => operators.has(name)) }, view))));
}
