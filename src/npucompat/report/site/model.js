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

const searchKey = (word) => word.toLowerCase().replace(new RegExp(data.search.noise, "g"), "");
const wordsOf = (text) => text.match(new RegExp(data.search.telling, "g")) ?? text.replace(/\([^)]*\)/g, "").split(/[\s,，]+/).filter(Boolean);

// Ranks the operators found. Those that the index has under that very name come first.
function searched(text) {
  const ranks = new Map();
  const add = (names, rank) => names.forEach((name) => ranks.set(name, Math.min(rank, ranks.get(name) ?? rank)));
  const { index } = data.search;
  for (const word of wordsOf(text).filter(searchKey)) {
    const key = searchKey(word);
    index.forEach((tier, rank) => add(Object.hasOwn(tier, key) ? tier[key] : [], rank));
    // `linear` and `nn.linear` have one key.
    add([word.toLowerCase(), key].filter((name) => operators.has(name)).slice(0, 1), -1);
    for (const tier of key.startsWith("acl") ? index : index.slice(0, -1)) {
      for (const [known, names] of Object.entries(tier)) if (known.includes(key)) add(names, index.length);
    }
    const inFamily = (op) => op.family === key || data.chineseFamilies[op.family]?.includes(key);
    add(data.operators.filter(inFamily).map((op) => op.name), index.length);
  }
  return ranks;
}

function nearNames(text) {
  const pairsOf = (word) => new Set([...`^${word}`].map((letter, at) => letter + (word[at] ?? "$")));
  const typed = pairsOf(searchKey(wordsOf(text)[0] ?? ""));
  const likeness = (own) => (2 * [...own].filter((pair) => typed.has(pair)).length) / (own.size + typed.size);
  const scored = data.operators.map((op) => [op.name, likeness(pairsOf(searchKey(op.name)))]).filter(([, score]) => score > 0.35);
  return scored.sort((one, other) => other[1] - one[1]).slice(0, 5).map(([name]) => name);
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
