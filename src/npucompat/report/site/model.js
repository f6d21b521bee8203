// Unpacks the grid's data, and applies the filters to it. Python decided every summary, cause and change.

const packed = Uint8Array.from(atob(document.getElementById("data").textContent), (letter) => letter.charCodeAt(0));
const data = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
data.columns.forEach((column, index) => { column.index = index; });
data.cells = data.cells.map(([summary, routes, kernels, cases, calls, look, unconstrained]) => (
  { summary: data.summaries[summary], routes, kernels, cases, calls, look, unconstrained }
));
const STATES = new Map(data.states.map(([state, symbol, means]) => [state, { symbol, means }]));
const operators = new Map(data.operators.map((op) => [op.name, op]));
const columnNamed = (name) => data.columns.find((column) => column.name === name);
const distinct = (items) => [...new Set(items)];
const total = (items, amount) => items.reduce((sum, item) => sum + amount(item), 0);

// A scope is an operator's cells of one variant and one dtype. An empty name stands for all.
function scopeOf(op, variant, dtype) {
  const indices = op.keys.flatMap((key, index) => ((!variant || key[0] === variant) && (!dtype || key[1] === dtype) ? [index] : []));
  return { op, variant, dtype, indices };
}

const outcomeOf = (op, column) => op.outcomes[op.columns[column.index]];
const cellsOf = ({ op, indices }, column) => indices.map((index) => data.cells[outcomeOf(op, column)[0][index]]);

function summaryOf(scope, column) {
  if (scope.variant && scope.dtype) return cellsOf(scope, column)[0].summary;
  return data.summaries[outcomeOf(scope.op, column)[1][`${scope.variant}/${scope.dtype}`]];
}

function problemsOf({ op, indices }, column) {
  return outcomeOf(op, column)[2].flatMap(([fault, marks, all, snippet]) => {
    const parts = all.filter(([index]) => indices.includes(index));
    return parts.length ? [{ op, fault, marks, parts, snippet: data.texts[snippet], cases: total(parts, (part) => part[1]) }] : [];
  });
}

function exampleOf({ op, parts: [[index, , , workaround, flaky, ...texts]] }) {
  const [variant, dtype] = op.keys[index];
  const filled = (text, own) => data.texts[text].replaceAll(data.dtypeGap, own);
  const [name, call, detail, error] = texts.map((text) => filled(text, dtype));
  const way = workaround && { remedy: workaround[0], call: filled(workaround[1], workaround[2]), status: workaround[3] };
  return { id: [op.name, variant, dtype, name].join("/"), isTest: dtype === "any", call, detail, error, flaky, way };
}

function notesOf({ op, indices }, column) {
  return distinct(op.notes.filter(([at, index]) => at === column.index && indices.includes(index)).map((note) => data.notes[note[2]]));
}

// Returns what changed from one column to another, with an entry for each topic and cell.
function changesOf({ op, indices }, older, newer) {
  const table = data.pairs[older.index][newer.index];
  return indices.flatMap((index) => {
    const [forms, found] = op.changes[index] ?? [[], {}];
    const topics = found[`${forms[op.columns[older.index]]} ${forms[op.columns[newer.index]]} ${table}`] ?? [];
    return topics.map(([topic, cases, rank]) => {
      const [kind, title, fault] = data.topics[topic];
      return { op, index, topic, kind, title, rank: data.ranks[rank], fault, cases };
    });
  });
}

function shownColumns(view) {
  const chosen = distinct([view.a, view.b].map(columnNamed).filter(Boolean));
  return chosen.length ? chosen : data.columns;
}

// Ranks the operators found: those of each name in the order typed, and then the related ones.
function searched(text) {
  const { names, related } = lookUp(text);
  return new Map(distinct([...names.flatMap((entry) => entry.ops), ...related]).map((name, rank) => [name, rank]));
}

function differs(scope, columns) {
  const looks = columns.map((column) => cellsOf(scope, column).map((cell) => cell.look));
  return scope.indices.some((_, at) => new Set(looks.map((own) => own[at]).filter(Boolean)).size > 1);
}

// dtype and variant narrow what a cell sums up. The other filters only choose rows.
function isWanted(scope, columns, view) {
  return scope.indices.length && (!view.differ || differs(scope, columns)) && columns.some((column) => {
    const { shown, state, routes } = summaryOf(scope, column);
    return (!view.route || routes.includes(view.route)) && (
      !view.status || [shown, state].includes(view.status) || problemsOf(scope, column).some(({ marks }) => marks.includes(view.status))
    );
  });
}

function shownRows(view) {
  const columns = shownColumns(view);
  const ranks = view.q.trim() ? searched(view.q) : null;
  return data.operators
    .filter((op) => !ranks || ranks.has(op.name))
    .map((op) => scopeOf(op, view.variant, view.dtype))
    .filter((scope) => isWanted(scope, columns, view))
    .map((scope) => ({
      ...scope,
      rank: ranks?.get(scope.op.name),
      calls: Math.max(...columns.map((column) => total(cellsOf(scope, column), (cell) => cell.calls))),
    }))
    .sort((one, other) => (one.rank ?? 0) - (other.rank ?? 0) || other.calls - one.calls);
}

// A range is the neighbours of one chip and one kind of evidence that look the same in all these rows.
function rangesOf(columns, rows) {
  const agree = (one, other) => one.evidence === other.evidence && one.chip === other.chip && !one.notRun && !other.notRun && rows.every((row) => {
    const own = cellsOf(row, other);
    return cellsOf(row, one).every((cell, at) => cell.look === own[at].look) && notesOf(row, one).join() === notesOf(row, other).join();
  });
  const ranges = [];
  for (const column of columns) {
    if (ranges.length && agree(ranges.at(-1).at(-1), column)) ranges.at(-1).push(column);
    else ranges.push([column]);
  }
  return ranges;
}
