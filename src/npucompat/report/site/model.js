// Unpacks the grid's data, and applies the filters to it. Python decided every mark, sentence and change.

const packed = Uint8Array.from(atob(document.getElementById("data").textContent), (letter) => letter.charCodeAt(0));
const data = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
const textOf = (number) => data.texts[number];
const problems = data.problems.map(([harm, uses, id, needsExample, flaky, ...texts]) => {
  const [sentence, title, cause, call, message, error, workaround, snippet] = texts.map(textOf);
  return { harm, uses, id, needsExample, flaky, sentence, title, cause, call, message, error, workaround, snippet };
});
const problemsAt = (numbers) => numbers.map((number) => problems[number]);
const answers = data.answers.map(([use, mark, gap, working, cases, look, own, reasons, slowRoutes, routes]) => (
  { use, mark, gap, working, cases, look, problems: problemsAt(own), reasons: problemsAt(reasons), slowRoutes, routes }
));
const supports = data.supports.map(([own, rare, invalid, untried, cases, calls, unconstrained, kernels]) => ({
  answers: own.map((number) => answers[number]), rare: problemsAt(rare), invalid: problemsAt(invalid), untried: problemsAt(untried),
  cases, calls, unconstrained, kernels: textOf(kernels),
}));
const changes = data.changes.map(([topic, rank, cases, uses, said, example]) => {
  const [[kind, isRare, title, cause], [condition, sentence]] = [data.topics[topic], textOf(said) ?? []];
  return { topic, kind, isRare, title, cause, rank: data.ranks[rank], cases, uses, condition, sentence, example: textOf(example) };
});
data.columns.forEach((column, index) => { column.index = index; });
const MARKS = Object.keys(data.symbols);
const HARMS = ["wrong", "raises", "fatal"];
const NOT_TESTED = { mark: "unknown", gap: "not-measured", cases: 0, look: 0, problems: [], reasons: [], slowRoutes: [], routes: [] };
const operators = new Map(data.operators.map((op) => [op.name, op]));
const distinct = (items) => [...new Set(items)];
const total = (items, amount) => items.reduce((sum, item) => sum + amount(item), 0);
const dtypesOf = (op) => Object.keys(op.supports).filter(Boolean);
const isAlone = (column) => data.columns.every((other) => other === column || other.short !== column.short);
const columnNamed = (name) => data.columns.find((column) => column.name === name || (column.short === name && isAlone(column)));

// A scope is an operator in one use and one dtype. With no use it is the operator's own mark, and with no dtype all usual ones.
const supportOf = ({ op, dtype }, column) => supports[op.supports[dtype][column.index]];

function answerOf(scope, column) {
  const { answers: own } = supportOf(scope, column);
  return scope.use ? own.find((answer) => answer.use === scope.use) ?? NOT_TESTED : own[0];
}

const sideAnswersOf = (scope, column) => (scope.use || column.evidence === "none" ? [] : supportOf(scope, column).answers.slice(1));
const allAnswersOf = (scope, column) => [answerOf(scope, column), ...sideAnswersOf(scope, column)];
const isTested = (scope) => Object.hasOwn(scope.op.supports, scope.dtype) && data.columns.some((column) => answerOf(scope, column) !== NOT_TESTED);
const inUse = ({ use }) => ({ uses }) => !use || uses.includes(use);

function notesOf({ op, use, dtype }, column) {
  const own = op.notes.filter((note) => note[0] === column.index && [use, ""].includes(use && note[1]) && [dtype, ""].includes(dtype && note[2]));
  return distinct(own.map((note) => data.notes[note[3]]));
}

// Returns what changed from one column to another, the worst first.
function changesOf(scope, older, newer) {
  const [forms, found] = (!data.obstacles[older.index][newer.index] && scope.op.changes[scope.dtype]) || [[], {}];
  return (found[`${forms[older.index]} ${forms[newer.index]}`] ?? []).map((number) => changes[number]).filter(inUse(scope));
}

// The Status filter, a comparison and the answers to a search speak of this one column.
const leadingColumn = (view) => columnNamed(view.b) ?? data.columns.findLast((column) => column.evidence !== "none") ?? data.columns.at(-1);
const shownColumns = (view) => (view.a || view.b ? distinct([columnNamed(view.a), leadingColumn(view)].filter(Boolean)) : data.columns);

const lookOf = (scope, column) => (answerOf(scope, column).look ? allAnswersOf(scope, column).map((answer) => answer.look).join() : "");
const differs = (scope, columns) => new Set(columns.map((column) => lookOf(scope, column)).filter(Boolean)).size > 1;

function hasStatus(scope, column, status) {
  const answer = answerOf(scope, column);
  return !status || answer.mark === status || answer.problems.some((problem) => problem.harm === status);
}

// A dtype that is typed beside the names takes the place of the dtype filter. analysis/search/dtypes.py does the same.
function withTypedDtype(view) {
  const pattern = new RegExp(data.search.dtypes.pattern, "gi");
  const [[found], q] = [view.q.matchAll(pattern), view.q.replace(pattern, " ")];
  return found && /[\p{L}\d]/u.test(q) ? { ...view, q, dtype: data.search.dtypes.words[found[1].toLowerCase()] } : view;
}

// Returns what a query finds: an entry for each name, further operators to list, and the causes that it is about.
function searched(view) {
  const { names, related } = lookUp(view.q);
  const causes = names.some((entry) => !entry.ops.length) ? causesAbout(view) : [];
  if (causes.length) return { names: [], listed: causes.map(({ scope }) => scope.op.name), causes };
  // In a list, "matmul" is that operator, and not its whole family.
  return { names, listed: [...names.flatMap((entry) => entry.ops), ...(names.length > 1 ? [] : related)], causes };
}

// Returns the rows that pass every filter but Status, whose choices are counted from these.
function candidateRows(view, listed) {
  const columns = shownColumns(view);
  const found = view.q.trim() ? distinct(listed).map((name) => operators.get(name)) : data.operators;
  const takesRoute = (scope, column) => allAnswersOf(scope, column).some(({ routes }) => routes.some(([route]) => route === view.route));
  const rows = found.filter(Boolean)
    .map((op) => ({ op, use: view.variant, dtype: view.dtype, isFound: found !== data.operators }))
    .filter((scope) => isTested(scope) && (!view.differ || differs(scope, columns)) && (!view.route || columns.some((column) => takesRoute(scope, column))))
    .map((scope) => ({ ...scope, calls: Math.max(...columns.map((column) => supportOf(scope, column).calls)) }));
  return view.q.trim() ? rows : rows.sort((one, other) => other.calls - one.calls);
}

// A range is the neighbours of one chip and one kind of evidence that look the same in all these rows.
function rangesOf(columns, rows) {
  const agree = (one, other) => one.evidence === other.evidence && one.chip === other.chip && !one.notRun && !other.notRun && rows.every((row) => (
    lookOf(row, one) === lookOf(row, other) && notesOf(row, one).join() === notesOf(row, other).join()
  ));
  const ranges = [];
  for (const column of columns) {
    if (ranges.length && agree(ranges.at(-1).at(-1), column)) ranges.at(-1).push(column);
    else ranges.push([column]);
  }
  return ranges;
}
