// Tells what changed: in one operator along the columns, and in all shown operators between two columns.

// This many causes are open at first.
const OPEN_CAUSES = 8;
const byRank = (one, other) => one.rank - other.rank;
const tally = (own) => el("small", {}, ` ${counted("cases", total(own, (change) => change.cases))} · ${counted("operators", distinct(own.map((change) => change.scope)).length)}`);

function historyView(scope, columns) {
  const steps = columns.length === 2 ? [columns] : columns.filter((column) => column.previous !== null).map((column) => [data.columns[column.previous], column]);
  const all = steps.flatMap(([older, newer]) => changesOf(scope, older, newer).map((change) => ({ ...change, step: `${nameOf(older)} → ${nameOf(newer)}` })));
  const listOf = (own) => el("ul", { class: "changes" }, own.map(({ kind, step, sentence, title, example }) => (
    el("li", { "data-kind": kind }, el("span", { class: "name" }, step), " ", el("strong", {}, label(`kind:${kind}`)), label("."), said(sentence ?? title), example && exampleView(example))
  )));
  const [ordinary, rare] = [false, true].map((isRare) => all.filter((change) => change.isRare === isRare));
  return all.length ? el("div", {}, listOf(ordinary), rare.length && foldedView(false, label("inRareCases"), listOf(rare))) : null;
}

// Operators that share a condition share a line.
function topicView(own, column, isOpen) {
  const lines = [...Map.groupBy(own, (change) => `${change.condition} ${change.example}`).values()].map((alike) => el("p", { class: "operators" },
    alike.map(({ scope }) => [detailsLink(scope, column, el("span", { class: "name" }, scope.op.name)), " "]),
    alike[0].condition && label(alike[0].example ? "happensIn" : "happens", said(alike[0].condition)), alike[0].example && exampleView(alike[0].example)));
  return foldedView(isOpen, [said(own[0].title), tally(own)], [own[0].cause && el("p", { class: "operators known" }, said(own[0].cause)), lines]);
}

// The kind that was asked for comes first, and is open.
function kindsView(all, older, newer, asked) {
  return [...Map.groupBy(all, (change) => change.kind)].sort(([one], [other]) => (other === asked) - (one === asked)).map(([kind, own]) => {
    const topics = [...Map.groupBy(own, (change) => change.topic).values()]
      .sort((one, other) => byRank(one[0], other[0]) || total(other, (change) => change.cases) - total(one, (change) => change.cases));
    const opens = kind === asked;
    return el("div", { "data-kind": kind }, foldedView(opens, [el("strong", {}, label(`kind:${kind}`)), tally(own)],
      topics.map((alike, at) => topicView(alike, kind === "fix" ? older : newer, opens && at < OPEN_CAUSES))));
  });
}

function comparisonView(rows, older, newer, asked) {
  const card = (...content) => el("div", { class: "card", id: "comparison" }, el("h2", {}, `${nameOf(older)} → ${nameOf(newer)} `, evidenceTag(newer)), content);
  const obstacle = data.obstacles[older.index][newer.index];
  if (obstacle) return card(el("p", {}, label("cannotTell", label(`why:${obstacle}`))));
  if (older === newer) return card(el("p", {}, label("operator:no-difference")));
  const all = rows.flatMap((scope) => changesOf(scope, older, newer).map((change) => ({ ...change, scope }))).sort(byRank);
  const [ordinary, rare] = [false, true].map((isRare) => all.filter((change) => change.isRare === isRare));
  const unfinished = [older, newer].filter((column) => column.notRun);
  return card(
    unfinished.map((column) => el("p", { class: "cause" }, `${nameOf(column)}: ${column.notRun}`)),
    !ordinary.some((change) => change.kind === "regression") && el("p", {}, label(all.length || unfinished.length ? "noRegression" : "noChange")),
    el("div", { id: "ordinary" }, kindsView(ordinary, older, newer, asked)),
    rare.length && el("div", { id: "rare" }, foldedView(false, [label("inRareCases"), tally(rare)], kindsView(rare, older, newer, ""))),
    el("p", {}, el("small", {}, label("checkTells"))));
}
