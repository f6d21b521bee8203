"""Finds the catalogue's case for a stored result. This module loads numpy and the catalogue, which is slow."""

import functools

from npucompat.model.records import CaseResult
from npucompat.model.traits import Traits
from npucompat.plan.traits import traits_of
from npucompat.suite import catalogue
from npucompat.suite.cases import Case
from npucompat.suite.functions import as_called


@functools.cache
def _declared_cases(op: str, dtype: str) -> dict[str, Case]:
    operator = catalogue.operators().get(op)
    return {case.id: case for case in catalogue.cases_of(operator, [dtype])} if operator else {}


def declared_case(result: CaseResult) -> Case | None:
    """Returns the catalogue's case of that name. There is none for the user's rows, or for a case that was retired."""
    return None if result.calls else _declared_cases(result.op, result.cell.dtype).get(result.id)


def traits_as_called(result: CaseResult) -> Traits:
    case = declared_case(result)
    return traits_of(case, as_called(case)) if case else result.traits


def module_of(op: str) -> str:
    operator = catalogue.operators().get(op)
    return f"torch.nn.{operator.module}" if operator else op
