"""Says what is known of an operator, in both languages. The page, `check` and `show` all use these sentences."""

from typing import NamedTuple

from msgspec.structs import replace

from npucompat.analysis.explain.faults import Fault
from npucompat.analysis.explain.problems import Problem
from npucompat.analysis.explain.workarounds import Workaround
from npucompat.known import KnownWorkaround
from npucompat.model.facts import Evidence
from npucompat.model.privacy import for_publishing
from npucompat.model.records import CaseResult, Loaded
from npucompat.report import conditions, phrases
from npucompat.report.phrases import Phrase, phrase
from npucompat.report.repro.calls import call_text


class WayAround(NamedTuple):
    text: Phrase
    code: str
    # The code is what to write, and not only an example of it.
    is_literal: bool = False

    @property
    def line(self) -> str:
        return f"{self.text.en} `{self.code}`" if self.is_literal and self.code else self.text.en


def of_problem(problem: Problem) -> Phrase:
    return conditions.sentence(problem.condition, phrases.fault(problem.fault))


def message(problem: Problem) -> str:
    """Returns what the stack said of the example. That has no bearing on a slow route."""
    return "" if problem.route else for_publishing(problem.example.detail)


def with_case(problem: Problem) -> str:
    return f"{of_problem(problem).en} {problem.example.id}: {message(problem)}".removesuffix(": ")


def cause(fault: Fault) -> Phrase | None:
    return Phrase(*fault.known.cause) if fault.known else None


def of_workaround(way: KnownWorkaround | Workaround, broken: CaseResult, loaded: Loaded | None) -> WayAround:
    if isinstance(way, KnownWorkaround):
        text, is_dry = Phrase(*way.text), loaded and loaded.evidence is Evidence.DRY
        return WayAround(text if is_dry else phrase("operator", "run-on-emulator").of(text), way.code, is_literal=True)
    # A result that works does not name its function.
    function = broken.function if broken.cell.variant == way.case.cell.variant else ""
    english, chinese = phrase("remedy", way.remedy).of(way.subject)
    return WayAround(
        Phrase(f"{english[0].upper()}{english[1:]}.", f"{chinese}。"), call_text(replace(way.case, function=function))
    )
