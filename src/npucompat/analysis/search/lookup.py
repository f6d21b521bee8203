"""Reads a query, and finds the operators for each name in it. report/site/search.js does the same, step for step."""

import functools
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from npucompat.analysis.search import patterns
from npucompat.analysis.search.index import FLAGS, Index, plain


class Named(NamedTuple):
    typed: str
    # These are the operators that this very name stands for. There are none if it was not tested.
    ops: list[str]
    # These are suggestions for a name that has no operators.
    near: list[str]


def _is(pattern: str, text: str) -> bool:
    return bool(re.search(pattern, text, FLAGS))


def _forms(name: str) -> Iterator[str]:
    yield (form := name.lower())
    for pattern, replacement in patterns.SIMPLIFYING:
        yield (form := re.sub(pattern, replacement, form, flags=FLAGS))


def _operators(name: str, index: Index) -> list[str]:
    keys = (key for form in _forms(name) for key in (form, plain(form)))
    return next((index.names[key] for key in keys if key in index.names), [])


def _launching(name: str, index: Index) -> list[str]:
    if not _is(patterns.IS_KERNEL, name):
        return []
    return next((index.kernels[key] for key in map(plain, _forms(name)) if key in index.kernels), [])


@functools.cache
def _letter_pairs(name: str) -> set[str]:
    key = f"^{plain(name)}$"
    return {key[at : at + 2] for at in range(len(key) - 1)}


def _near(name: str, index: Index) -> list[str]:
    typed = _letter_pairs([*_forms(name)][-1])
    pairs = {op: _letter_pairs(op) for op in index.ops}
    likeness = {op: 2 * len(own & typed) / (len(own) + len(typed)) for op, own in pairs.items()}
    near = sorted((op for op in index.ops if likeness[op] > 0.4), key=lambda op: -likeness[op])
    return near[: patterns.LIMITS["near"]]


def _runs(text: str) -> list[list[str]]:
    """Returns the names and operators, in runs of those that only spaces part."""
    for condition, pattern, replacement in patterns.CLEANING:
        if _is(condition, text):
            text = re.sub(pattern, replacement, text, flags=FLAGS)
    runs: list[list[str]] = [[]]
    depth = 0
    for token in re.findall(patterns.TOKEN, text, FLAGS):
        is_name = _is(patterns.IS_NAME, token) and (not depth or _is(patterns.IS_NAME_IN_CALL, token))
        if is_name or _is(patterns.IS_OPERATOR, token):
            runs[-1].append(token.removesuffix("("))
        else:
            runs.append([])
        depth = max(0, depth + token.endswith(("(", "[")) - (token in (")", "]")))
    return runs


def _is_one_name(words: list[str], is_whole_run: bool, index: Index) -> bool:
    if not all(_is(patterns.IS_WORD, word) for word in words):
        return False
    are_names = [bool(_operators(word, index)) for word in words]
    # In a longer list, "log softmax" is two names.
    if _operators(" ".join(words), index):
        return is_whole_run or not all(are_names)
    return len(words) == 2 and not are_names[0] and _is(patterns.IS_NOUN, words[1])


def _names(run: list[str], index: Index) -> Iterator[str]:
    start = 0
    while start < len(run):
        size = min(patterns.LIMITS["words"], len(run) - start)
        while size > 1 and not _is_one_name(run[start : start + size], size == len(run), index):
            size -= 1
        yield " ".join(run[start : start + size])
        start += size


def look_up(text: str, index: Index) -> list[Named]:
    """Returns an entry for each name in the text, in their order."""
    text = unicodedata.normalize("NFKC", text[: patterns.LIMITS["characters"]]).strip()
    names = [] if text.lower() in index.names else [name for run in _runs(text) for name in _names(run, index)]
    entries = []
    for name in dict.fromkeys(names or filter(None, [text])):
        ops = _operators(name, index) or _launching(name, index)
        entries.append(Named(name, ops, [] if ops else _near(name, index)))
    return entries
