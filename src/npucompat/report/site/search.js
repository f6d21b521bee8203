// Reads a query, and finds the operators for each name in it. analysis/search/lookup.py does the same, step for step,
// and has the same patterns and tables. Only the rows to browse are the page's own.

const lookUp = (() => {
  const { limits, families } = data.search;
  const [names, kernels] = [data.search.names, data.search.kernels].map((table) => new Map(Object.entries(table)));
  const compiled = (pattern) => new RegExp(pattern, "gi");
  const patterns = Object.fromEntries(Object.entries(data.search.patterns).map(([name, text]) => [name, compiled(text)]));
  const cleaning = data.search.cleaning.map(([condition, pattern, replacement]) => [compiled(condition), compiled(pattern), replacement]);
  const simplifying = data.search.simplifying.map(([pattern, replacement]) => [compiled(pattern), replacement]);
  const is = (pattern, text) => text.search(pattern) >= 0;
  const plain = (name) => name.toLowerCase().replace(patterns.SPELLING, "") || name;

  function formsOf(name) {
    const forms = [name.toLowerCase()];
    for (const [pattern, replacement] of simplifying) forms.push(forms.at(-1).replace(pattern, replacement));
    return forms;
  }

  const firstIn = (table, keys) => table.get(keys.find((key) => table.has(key))) ?? [];
  const operatorsOf = (name) => firstIn(names, formsOf(name).flatMap((form) => [form, plain(form)]));
  const launching = (name) => (is(patterns.IS_KERNEL, name) ? firstIn(kernels, formsOf(name).map(plain)) : []);

  function letterPairs(name) {
    const key = [...`^${plain(name)}$`];
    return new Set(key.slice(1).map((letter, at) => key[at] + letter));
  }

  const pairsOfOperators = data.operators.map((op) => [op.name, letterPairs(op.name)]);

  function nearTo(name) {
    const typed = letterPairs(formsOf(name).at(-1));
    const likeness = (own) => (2 * [...own].filter((pair) => typed.has(pair)).length) / (own.size + typed.size);
    const near = pairsOfOperators.map(([op, own]) => [op, likeness(own)]).filter(([, score]) => score > 0.4);
    return near.sort((one, other) => other[1] - one[1]).slice(0, limits.near).map(([op]) => op);
  }

  // Returns the names and operators, in runs of those that only spaces part.
  function runsOf(text) {
    for (const [condition, pattern, replacement] of cleaning) if (is(condition, text)) text = text.replace(pattern, replacement);
    const runs = [[]];
    let depth = 0;
    for (const token of text.match(patterns.TOKEN) ?? []) {
      const isName = is(patterns.IS_NAME, token) && (!depth || is(patterns.IS_NAME_IN_CALL, token));
      if (isName || is(patterns.IS_OPERATOR, token)) runs.at(-1).push(token.replace(/\($/, ""));
      else runs.push([]);
      depth = Math.max(0, depth + /[([]$/.test(token) - [")", "]"].includes(token));
    }
    return runs;
  }

  function isOneName(words, isWholeRun) {
    if (!words.every((word) => is(patterns.IS_WORD, word))) return false;
    const areNames = words.map((word) => operatorsOf(word).length > 0);
    // In a longer list, "log softmax" is two names.
    if (operatorsOf(words.join(" ")).length) return isWholeRun || !areNames.every(Boolean);
    return words.length === 2 && !areNames[0] && is(patterns.IS_NOUN, words[1]);
  }

  function namesIn(run) {
    const found = [];
    for (let start = 0, size; start < run.length; start += size) {
      size = Math.min(limits.words, run.length - start);
      while (size > 1 && !isOneName(run.slice(start, start + size), size === run.length)) size -= 1;
      found.push(run.slice(start, start + size).join(" "));
    }
    return found;
  }

  function entriesOf(query) {
    const text = query.slice(0, limits.characters).normalize("NFKC").trim();
    const found = names.has(text.toLowerCase()) ? [] : runsOf(text).flatMap(namesIn);
    return [...new Set(found.length ? found : [text].filter(Boolean))].map((typed) => {
      const ops = operatorsOf(typed).length ? operatorsOf(typed) : launching(typed);
      return { typed, ops, near: ops.length ? [] : nearTo(typed) };
    });
  }

  function inFamily(typed) {
    const word = typed.toLowerCase().replace("iz", "is");
    const isCalled = (family) => [word, `${word}s`, `${word}es`].includes(family) || (/[^ -~]{2}/.test(word) && families[family]?.includes(word));
    return data.operators.filter((op) => isCalled(op.family)).map((op) => op.name);
  }

  // A part lies within one piece of a dotted name, or "lshift" would be a part of special.shifted_chebyshev_polynomial_t.
  function withPart({ typed, ops }) {
    const part = plain(typed);
    if (part.length < 3 && ops.length) return [];
    const own = data.operators.map((op) => op.name).filter((op) => (
      plain(op).startsWith(part) || op.split(".").some((piece) => plain(piece).includes(part))
    ));
    const others = ops.length ? [] : [...(part.startsWith("acl") ? kernels : names)].filter(([name]) => name.startsWith(part));
    return [...own, ...others.flatMap(([, meant]) => meant)];
  }

  // Returns an entry for each name, and further operators to list. A family, or a part of a name alone, gets no entry.
  return (query) => {
    const entries = entriesOf(query);
    const browsed = entries.map((entry) => [...inFamily(entry.typed), ...(entries.length === 1 ? withPart(entry) : [])]);
    const answered = new Set(entries.flatMap((entry) => entry.ops));
    return {
      names: entries.filter((entry, at) => entry.ops.length || !browsed[at].length),
      related: [...new Set(browsed.flat())].filter((op) => !answered.has(op)),
    };
  };
})();
