"""Does enough of C's preprocessor to turn the vendor's checks into statements that a parser can read."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_LITERAL = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'"""
_COMMENT_OR_LITERAL = re.compile(rf"//[^\n]*|/\*.*?\*/|{_LITERAL}", re.S)
_DEFINE = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)(?:\(([^)]*)\))?(.*)$", re.M)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">]+)[">]', re.M)
_NOISE = re.compile(
    r"^[ \t]*#[ \t]*(?:ifdef[ \t]+__cplusplus\s*(?:extern[^{]*\{|\})\s*#[ \t]*endif|(?:define|include|pragma|undef).*)"
    r"|\[\[\w+\]\]",
    re.M,
)
# They log or profile. The cache behind L2_DFX_PHASE_1 only repeats a call that was accepted before.
_NO_EFFECT = re.compile(r"OP_LOG\w*|OP_EVENT|L[02]_DFX\w*|OP_TYPE_REGISTER|ACLNN_API|__attribute__")
_KEPT = re.compile(r"ACLNN_SUCCESS|ACLNN_ERR_\w+|(un)?likely")
# An object that is made on first use stands for the call that makes it.
_SINGLETON = re.compile(r"if\s*\((\w+) == nullptr\)\s*\{\s*\1 = (\w+\(\));\s*\}\s*return (?:\1|std::move\(\1\));")
_NAME = re.compile(r"\b[A-Za-z_]\w*")
_PUNCTUATION = re.compile(r"[(),]")


class Macro(NamedTuple):
    parameters: tuple[str, ...] | None
    body: str


class Text(NamedTuple):
    code: str
    includes: list[str]
    macros: dict[str, Macro]


def without_comments(text: str) -> str:
    return _COMMENT_OR_LITERAL.sub(lambda found: " " if found[0][0] == "/" else found[0], text)


def scan(text: str) -> Text:
    """Parts a file into code and directives. Strings are emptied: no constraint depends on one."""
    text = text.lstrip("\ufeff").replace("\r", "").replace("\\\n", " ")
    includes = _INCLUDE.findall(text)
    text = _COMMENT_OR_LITERAL.sub(lambda found: " " if found[0][0] == "/" else '""', text)
    macros = {}
    for found in _DEFINE.finditer(text):
        parameters = None if found[2] is None else tuple(found[2].replace(",", " ").split())
        if not _KEPT.fullmatch(found[1]):
            macros[found[1]] = Macro(parameters, found[3].strip())
    text = _SINGLETON.sub(r"return \2;", text)
    # The parser does not know a call of operator[] by name.
    return Text(_NOISE.sub("", text).replace("->operator[](", "->at("), includes, macros)


def _arguments(code: str, start: int) -> tuple[list[str] | None, int]:
    if not code[start : start + 200].lstrip().startswith("("):
        return None, start
    arguments, depth, begin = [], 0, code.index("(", start) + 1
    for mark in _PUNCTUATION.finditer(code, start):
        depth += {"(": 1, ")": -1, ",": 0}[mark[0]]
        if depth == 0 or (depth == 1 and mark[0] == ","):
            arguments.append(code[begin : mark.start()].strip())
            begin = mark.end()
        if depth == 0:
            return arguments, begin
    return None, start


def _substitute(parameters: tuple[str, ...], body: str, arguments: list[str]) -> str:
    given = dict(zip(parameters, arguments, strict=False))
    given["__VA_ARGS__"] = ", ".join(arguments[len(parameters) - 1 :])
    body = re.sub(r"(?<!#)#\s*\w+", '""', body)
    return re.sub(r"\s*##\s*", "", _NAME.sub(lambda name: given.get(name[0], name[0]), body))


def expand(code: str, macros: Mapping[str, Macro], active: frozenset[str] = frozenset()) -> str:
    pieces, position = [], 0
    for found in _NAME.finditer(code):
        name = found[0]
        if found.start() < position or name in active or not (name in macros or _NO_EFFECT.fullmatch(name)):
            continue
        arguments, end = _arguments(code, found.end())
        if _NO_EFFECT.fullmatch(name):
            replacement = ""
        elif (parameters := macros[name].parameters) is None:
            if not macros[name].body:  # An include guard, which its #ifndef still needs.
                continue
            replacement, end = macros[name].body, found.end()
        elif arguments is None:
            continue
        else:
            replacement = _substitute(parameters, macros[name].body, [expand(a, macros, active) for a in arguments])
        replacement = expand(replacement, macros, active | {name})
        if replacement in macros:  # A name that was pasted together, whose arguments follow.
            following = _arguments(code, end)[1]
            replacement, end = expand(replacement + code[end:following], macros, active | {name}), following
        pieces += [code[position : found.start()], replacement]
        position = end
    return "".join([*pieces, code[position:]])
