"""A workaround is another case of the operator, which works in the same run."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from npucompat.analysis.explain.conditions import Condition
from npucompat.analysis.explain.traits import Aspect, label_of
from npucompat.model.facts import WORKS, Route, Text
from npucompat.model.names import NO_DTYPE
from npucompat.model.records import CaseResult

_OTHER_DTYPES = {"float": ("float32",), "bfloa": ("float32",), "compl": ()}
_WHOLE = ("int32", "int64")


class Remedy(Text):
    PREPARE_OUT = "prepare-out"
    CONTIGUOUS = "contiguous"
    PLAIN_FORMAT = "plain-format"
    LEAVE_OUT = "leave-out"
    FUNCTIONAL = "functional"
    CAST = "cast"


class Workaround(NamedTuple):
    remedy: Remedy
    # The argument to leave out, or the dtype to cast to.
    subject: str
    case: CaseResult


@functools.cache
def _arguments_in(condition: Condition) -> set[str]:
    terms = (term for clause in condition for term in clause.terms)
    return {value for aspect, values in terms if aspect is Aspect.ARGUMENT for value in values}


def _candidates(case: CaseResult, condition: Condition) -> Iterator[tuple[Remedy, str, str]]:
    op, variant, dtype, text = case.id.split("/", 3)
    label, cell, plain = label_of(text, variant == "out"), f"{op}/{variant}/{dtype}/", text.partition("/")[0]
    # Such a case passes by raising an error.
    if dtype == NO_DTYPE or label.target == "refused" or label.layout == "overlap":
        return
    if label.target:
        yield Remedy.PREPARE_OUT, "", f"{cell}{plain}/prefilled"
    elif label.layout:
        yield Remedy.CONTIGUOUS, "", cell + plain
    if ".format" in text:
        yield Remedy.PLAIN_FORMAT, "", cell + re.sub(r"\.format-?\d+", "", text)
    blamed = _arguments_in(condition)
    for argument in label.arguments.split(",") if blamed else ():
        if "=" in argument and argument in blamed:
            yield Remedy.LEAVE_OUT, argument, cell + text.replace(f",{argument}", "", 1)
    if variant in ("out", "inplace"):
        yield Remedy.FUNCTIONAL, "", f"{op}/functional/{dtype}/{plain}"
    for other in _OTHER_DTYPES.get(dtype[:5], _WHOLE):
        yield Remedy.CAST, other, f"{op}/{variant}/{other}/{text}"


def workaround(
    case: CaseResult, condition: Condition, cases: Mapping[str, CaseResult], avoiding: Route | None = None
) -> Workaround | None:
    for remedy, subject, case_id in _candidates(case, condition):
        other = cases.get(case_id)
        if other and other.status in WORKS and not (avoiding and other.route in (avoiding, Route.CPU_FALLBACK)):
            return Workaround(remedy, subject, other)
    return None
