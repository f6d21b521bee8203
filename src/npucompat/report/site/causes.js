// Finds the causes that a query is about, where it names no operator: a pasted error message, or words such as channels_last.

// So much of a message is enough to know it again. The rest has shapes and names that vary.
const TELLING_LENGTH = 48;
const MOST_CAUSES = 6;
const squeezed = (text) => text.toLowerCase().replace(/\s+/g, "");

function mentions(problem, query) {
  const message = squeezed((problem.message ?? "").replace(/^\w+Error: /, ""));
  if (message.length >= TELLING_LENGTH / 2 && query.includes(message.slice(0, TELLING_LENGTH))) return true;
  // Four Chinese characters say as much as twelve letters.
  return query.replace(/[^ -~]/g, "xxx").length >= 12 && [message, ...problem.sentence.map(squeezed)].some((text) => text.includes(query));
}

// Returns each problem that mentions the query, with its operator and the newest column that has it.
function causesAbout(view) {
  const query = squeezed(view.q);
  const fitting = new Set(problems.filter((problem) => mentions(problem, query)));
  const scopes = fitting.size ? data.operators.map((op) => ({ op, use: view.variant, dtype: view.dtype })).filter(isTested) : [];
  return scopes.flatMap((scope) => {
    const found = shownColumns(view).toReversed().flatMap((column) => {
      const own = [...allAnswersOf(scope, column).flatMap((answer) => answer.problems), ...supportOf(scope, column).rare];
      return own.filter((problem) => fitting.has(problem)).map((problem) => ({ scope, column, problem }));
    });
    return found.slice(0, 1);
  });
}

function causesView(found) {
  const groups = [...Map.groupBy(found, ({ problem }) => problem.title).values()].sort((one, other) => other.length - one.length);
  return el("div", { class: "card", id: "causes" }, el("h2", {}, label("causesAbout")), groups.slice(0, MOST_CAUSES).map((alike) => el("article", {},
    el("p", { class: "sentence" }, el("strong", {}, said(alike[0].problem.title))),
    alike[0].problem.cause && el("p", { class: "known" }, said(alike[0].problem.cause)),
    el("p", {}, alike.map(({ scope, column }) => [detailsLink(scope, column, el("span", { class: "name" }, scope.op.name)), " "])))),
    groups.length > MOST_CAUSES && el("p", {}, counted("moreCauses", groups.length - MOST_CAUSES)));
}
