"""Follows sizes and scalars as Python expressions, whose values only a call will tell.

A comparison of such terms becomes a variable of the diagrams, so the rest of the evaluation treats it like a dtype.
"""

import re
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

from .diagrams import Value, choice, combine, leaves, select, spread
from .vague import UNKNOWN

# The variables of tests come after all others.
FIRST_TEST = 1000
# A longer term is arithmetic that nobody could read in a message.
_LONGEST = 80
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", ">": "<", "<=": ">=", ">=": "<="}
_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">", "is": "is not", "in": "not in"}
_UNSIGNED_TYPE = re.compile(r"(std::)?(size_t|uint\d+_t)|unsigned.*")
_SIGNED_TYPE = re.compile(r"(std::)?int(\d+_t)?|long( long)?")


class Kind(Enum):
    SIGNED = "a signed integer"
    # The term has the value that mathematics gives. C has that value only if it is not negative.
    UNSIGNED = "an unsigned integer"
    FLOAT = "a floating number"
    SHAPE = "a shape"
    ARRAY = "an aclIntArray"

    __hash__ = object.__hash__


@dataclass(frozen=True)
class Term:
    text: str
    kind: Kind
    # It is never negative.
    is_natural: bool = False


@dataclass(frozen=True)
class Test:
    """A comparison, or with no `symbol` a condition in `left`."""

    left: str
    symbol: str = ""
    right: str = ""

    def spelled(self, holds: bool) -> str:
        if not self.symbol:
            return self.left if holds else f"not ({self.left})"
        return f"{self.left} {self.symbol if holds else _OPPOSITE[self.symbol]} {self.right}"


@dataclass(frozen=True)
class _Pending:
    """A plain value that `settled` still has to make a diagram of."""

    value: Value
    holds: bool = True
    # The value is unknown where one of these is negative.
    naturals: tuple[Term, ...] = ()


class _Tests:
    """The tests of the kernel under evaluation, in the order of their variables."""

    def __init__(self) -> None:
        self.begin(0)

    def begin(self, most: int) -> None:
        self.variables: dict[Test, int] = {}
        self._left = most

    def decide(self, test: Test, holds: bool = True) -> Value:
        if test not in self.variables:
            # Checks come first in a kernel, so the later tests tell the least. One for null costs little.
            if test.symbol != "is":
                self._left -= 1
                if self._left < 0:
                    return UNKNOWN
            self.variables[test] = FIRST_TEST + len(self.variables)
        return choice(self.variables[test], (not holds, holds))


TESTS = _Tests()


class _Operands(NamedTuple):
    left: Term
    right: Term

    @property
    def kinds(self) -> set[Kind]:
        return {self.left.kind, self.right.kind}

    @property
    def may_be_negative(self) -> tuple[Term, ...]:
        return tuple(term for term in self if not term.is_natural)


def _as_term(value: Value) -> Term | None:
    if isinstance(value, int):
        return Term(str(int(value)), Kind.SIGNED, value >= 0)
    return value if isinstance(value, Term) else None


def _is_integer(term: Term | None) -> bool:
    return term is not None and term.kind in (Kind.SIGNED, Kind.UNSIGNED)


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"-?\d+", text) else None


def _short(term: Term) -> Value:
    return term if len(term.text) <= _LONGEST else UNKNOWN


def _comparison(symbol: str, operands: _Operands) -> Value:
    left, right = operands
    if _number(left.text) is not None or (_number(right.text) is None and symbol == "==" and left.text > right.text):
        left, right, symbol = right, left, _MIRRORED[symbol]
    if Kind.FLOAT in operands.kinds:
        # With a NaN, neither `a < b` nor `a >= b` holds.
        return _Pending(Test(f"{left.text} {symbol} {right.text}"))
    if left.text == right.text:
        return symbol in ("==", "<=", ">=")
    holds = symbol in ("==", "<", ">")
    symbol = symbol if holds else _OPPOSITE[symbol]
    naturals = operands.may_be_negative if Kind.UNSIGNED in operands.kinds and symbol != "==" else ()
    bound = _number(right.text)
    if left.is_natural and bound is not None and (bound < 0 or (bound == 0 and symbol == "<")):
        return _Pending((symbol == ">") == holds, naturals=naturals)
    return _Pending(Test(left.text, symbol, right.text), holds, naturals)


def _arithmetic(symbol: str, operands: _Operands) -> Value:
    left, right = operands
    kind = Kind.UNSIGNED if Kind.UNSIGNED in operands.kinds else Kind.SIGNED
    if (symbol, right.text) in (("+", "0"), ("-", "0"), ("*", "1"), ("/", "1")):
        return replace(left, kind=kind)
    if (left.text, symbol) in (("0", "+"), ("1", "*")):
        return replace(right, kind=kind)
    if symbol in ("/", "%"):
        # C and Python round a negative quotient differently.
        quotient = Term(f"({left.text} {symbol.replace('/', '//')} {right.text})", kind, is_natural=True)
        return _Pending(_short(quotient), naturals=operands.may_be_negative)
    if symbol in ("+", "-", "*"):
        return _short(
            Term(f"({left.text} {symbol} {right.text})", kind, symbol != "-" and not operands.may_be_negative)
        )
    if symbol in ("max", "min") and not (kind is Kind.UNSIGNED and operands.may_be_negative):
        return _short(Term(f"{symbol}({left.text}, {right.text})", kind, not operands.may_be_negative))
    return UNKNOWN


def apply(symbol: str, first: Value, second: Value) -> Value:
    """Applies an operator to plain values of which one is a term. The result must be `settled`."""
    left, right = _as_term(first), _as_term(second)
    if left is None or right is None:
        return UNKNOWN
    operands = _Operands(left, right)
    if operands.kinds == {Kind.SHAPE} and symbol == "broadcast":
        return _short(Term(f"broadcast({left.text}, {right.text})", Kind.SHAPE))
    if operands.kinds == {Kind.SHAPE} and symbol == "broadcasts":
        return _Pending(Test(f"broadcast({left.text}, {right.text}) is None"), holds=False)
    if operands.kinds & {Kind.SHAPE, Kind.ARRAY}:
        return _comparison(symbol, operands) if operands.kinds == {Kind.SHAPE} and symbol in ("==", "!=") else UNKNOWN
    if symbol in _MIRRORED:
        return _comparison(symbol, operands)
    return UNKNOWN if Kind.FLOAT in operands.kinds else _arithmetic(symbol, operands)


def _settled(leaf: Value) -> Value:
    if not isinstance(leaf, _Pending):
        return leaf
    value = TESTS.decide(leaf.value, leaf.holds) if isinstance(leaf.value, Test) else leaf.value
    for term in leaf.naturals:
        is_negative = UNKNOWN if _number(term.text) is not None else TESTS.decide(Test(term.text, "<", "0"))
        value = select(is_negative, UNKNOWN, value)
    return value


def settled(value: Value) -> Value:
    return spread(_settled, value) if any(type(leaf) is _Pending for leaf in leaves(value)) else value


def negated(value: Value) -> Value:
    if isinstance(value, Term) and _is_integer(value):
        return _short(Term(f"(-{value.text})", value.kind))
    return -value if isinstance(value, int) else UNKNOWN


def _converted(type_name: str, value: Value) -> Value:
    if not isinstance(value, Term) or value.kind in (Kind.SHAPE, Kind.ARRAY):
        return value
    if type_name in ("float", "double"):
        return replace(value, kind=Kind.FLOAT)
    for pattern, kind in ((_UNSIGNED_TYPE, Kind.UNSIGNED), (_SIGNED_TYPE, Kind.SIGNED)):
        if pattern.fullmatch(type_name):
            return replace(value, kind=kind) if _is_integer(value) else UNKNOWN
    return value if type_name in ("auto", "T") else UNKNOWN


def converted(type_name: str, value: Value) -> Value:
    """Converts terms to a C type. Other values stay as they are."""
    return combine(_converted, type_name, value) if any(type(leaf) is Term for leaf in leaves(value)) else value


def _shape_of(*sizes: Value) -> Value:
    terms = [_as_term(size) for size in sizes]
    if not terms or not all(map(_is_integer, terms)):
        return UNKNOWN
    return _short(Term(f"({''.join(f'{term.text}, ' for term in terms if term)})", Kind.SHAPE))


def shape_of(sizes: tuple[Value, ...]) -> Value:
    return combine(_shape_of, *sizes)


def _item(whole: Term, index: Value) -> Value:
    at = _as_term(index)
    if at is None or not _is_integer(at) or whole.kind not in (Kind.SHAPE, Kind.ARRAY):
        return UNKNOWN
    from_end = re.fullmatch(rf"\(len\({re.escape(whole.text)}\) - ([1-9]\d*)\)", at.text)
    # Python raises for an index past the end, and the emulator then refuses nothing.
    found = Term(f"{whole.text}[{f'-{from_end[1]}' if from_end else at.text}]", Kind.SIGNED, whole.kind is Kind.SHAPE)
    return _Pending(_short(found), naturals=() if from_end or at.is_natural else (at,))


def item(whole: Term, index: Value) -> Value:
    return settled(combine(_item, whole, index))


def ask(subject: Term, method: str, arguments: list[Value]) -> Value:
    match subject.kind, method, arguments:
        case (Kind.SHAPE, "GetDimNum", []) | (Kind.ARRAY, "Size", []):
            return Term(f"len({subject.text})", Kind.UNSIGNED, is_natural=True)
        case (Kind.SHAPE, "GetDim", [index]) | (_, "at", [index]):
            return item(subject, index)
        case Kind.SHAPE, "GetShapeSize", []:
            return Term(f"prod({subject.text})", Kind.SIGNED, is_natural=True)
        case Kind.SHAPE, "IsScalar", []:
            return TESTS.decide(Test(f"len({subject.text})", "==", "0"))
        case Kind.ARRAY, "GetData", []:
            return subject
    return UNKNOWN
