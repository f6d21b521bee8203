// Sums up each release: how many of the shown operators work, and what it broke and fixed against the one before.

// The first screen has room for this many releases, and for this many names of operators in a cell.
const FEW_RELEASES = 5;
const FEW_NAMES = 6;

function changedView(kind, rows, older, newer) {
  const worstOf = (row) => changesOf(row, older, newer).find((change) => change.kind === kind && !change.isRare);
  const found = rows.map((row) => [row.op.name, worstOf(row)]).filter(([, change]) => change);
  const names = found.sort((one, other) => one[1].rank - other[1].rank || other[1].cases - one[1].cases).map(([name]) => name);
  const title = `${nameOf(newer)} ${label("against", nameOf(older))}`;
  return el("td", { "data-kind": names.length ? kind : "", class: kind },
    el("button", { type: "button", title, "data-compare": JSON.stringify([older.name, newer.name, kind]) },
      el("strong", {}, String(names.length)), " ",
      el("span", { class: "names name" }, names.slice(0, FEW_NAMES).join(", "), names.length > FEW_NAMES && ", …")));
}

function releaseRow(column, older, rows) {
  const counts = Map.groupBy(rows, (row) => answerOf(row, column).mark);
  const figure = (mark) => el("td", toned(mark, column),
    el("button", { type: "button", title: markWords(mark, column), "data-status": JSON.stringify([column.name, mark]) }, String(counts.get(mark)?.length ?? 0)));
  const head = el("th", { scope: "row" }, el("span", { class: "library" }, `${column.library} `), nameOf(column), " ", evidenceTag(column));
  if (column.evidence === "none") return el("tr", {}, head, el("td", { colspan: MARKS.length + 2, class: "cause" }, label("notRun", column.notRun)));
  const isComparable = older && !data.obstacles[older.index][column.index];
  return el("tr", {}, head, MARKS.map(figure),
    isComparable ? ["regression", "fix"].map((kind) => changedView(kind, rows, older, column)) : el("td", { colspan: 2 }, el("small", {}, label("first"))));
}

function releasesView(view, rows) {
  const columns = shownColumns(view);
  const shown = view.releases ? columns : columns.slice(-FEW_RELEASES);
  const olderOf = (column) => (columns.length === 2 && column === columns[1] ? columns[0] : data.columns[column.previous]);
  const heads = [label("version"), ...MARKS.map((mark) => `${distinct(shown.map((column) => column.symbols[mark])).join(" ")} ${label(`mark:${mark}`)}`), [label("worse"), el("small", { class: "long" }, label("before"))], label("better")];
  return [
    el("table", {},
      el("thead", {}, el("tr", {}, heads.map((text) => el("th", { scope: "col" }, text)))),
      el("tbody", {}, shown.map((column) => releaseRow(column, olderOf(column), rows)))),
    shown.length < columns.length && el("button", { type: "button", class: "link", "data-releases": "" }, label("allReleases", columns.length)),
  ];
}

function combinationView(column) {
  const settings = Object.entries(column.facts).map(([name, value]) => `${name}=${value}`);
  return el("div", { class: "combination" },
    el("strong", { class: "name" }, `${column.name} `), evidenceTag(column), " ", el("time", {}, column.date),
    el("small", {}, said(column.versions)),
    column.unlisted && el("small", {}, label("unlisted", column.unlisted)),
    column.processor && el("details", {}, el("summary", {}, label("setup")), el("small", {}, [column.processor, ...settings].join(", "))),
    column.notRun && el("div", { class: "cause" }, label("notRun", column.notRun)));
}
