"""Defines what each question about a program gets to see, and what it answers."""

import functools
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from npucompat.analysis.changes import Kind
from npucompat.matrix.model import Remark
from npucompat.model.facts import BROKEN, Failure, Variant
from npucompat.model.inspection import Inspection
from npucompat.model.job import IncidentKind, ProgramRun
from npucompat.model.names import NO_DTYPE
from npucompat.model.privacy import Redactor
from npucompat.model.program import Verdicts, identity_of, line_of
from npucompat.model.records import FORMAT, Asked, Run

# After one of these, the run does not show what an NPU would do.
INCONCLUSIVE = (IncidentKind.NOT_EMULATED, IncidentKind.HOST_MEMORY, IncidentKind.NOTES_LOST)
# pytest ends with this code if it ran all tests and some failed.
_TESTS_FAILED = 1


class Question(IntEnum):
    INSTALL = 1
    NAMES = 2
    EXTENSIONS = 3
    RUNS = 4
    NUMBERS = 5
    COSTS = 6


class Side(Struct, frozen=True, kw_only=True):
    """Holds all that was learnt in one combination."""

    asked: Asked
    # This tells why the command was not started. It is empty if it was.
    not_run: str = ""
    ran: ProgramRun = ProgramRun(0, [])
    inspection: Inspection = Inspection()

    @property
    def verdicts(self) -> Verdicts:
        return self.ran.verdicts

    @property
    def column(self) -> Run:
        """Returns a run without cases, from which the reports take the side's versions and caveats."""
        loaded = self.verdicts.loaded and replace(self.verdicts.loaded, cann=self.asked.cann)
        return Run(format=FORMAT, asked=self.asked, date="", suite="", loaded=loaded)

    @property
    def is_inconclusive(self) -> bool:
        return any(incident.kind in INCONCLUSIVE for incident in self.ran.incidents)

    @property
    def ran_to_its_end(self) -> bool:
        verdicts = self.verdicts
        has_failed_tests = self.ran.code == _TESTS_FAILED and any(test.status in BROKEN for test in verdicts.tests)
        is_whole = has_failed_tests and not (verdicts.interrupted or verdicts.uncaught)
        return not self.not_run and (not self.ran.code or is_whole)

    def reached(self, places: tuple[str, ...]) -> bool:
        """Tells whether the program would have shown a fault of these source lines."""
        return self.ran_to_its_end or any(
            identity_of(call.places) == identity_of(places) for call in self.verdicts.calls
        )


def redacted(side: Side, variables: Mapping[str, str]) -> Side:
    """Masks the secrets and the names that only this machine can recognise. The report masks the rest."""
    clean = functools.cache(Redactor(variables))
    secrets = Redactor(variables).without_secrets

    def masked(note: Any) -> Any:
        return replace(note, detail=note.detail and clean(note.detail))

    calls = [replace(call, result=masked(call.result)) for call in side.verdicts.calls]
    tests = [replace(masked(test), name=secrets(test.name)) for test in side.verdicts.tests]
    verdicts = replace(side.verdicts, calls=calls, tests=tests, uncaught=list(map(masked, side.verdicts.uncaught)))
    incidents = [replace(masked(one), explains=clean(one.explains)) for one in side.ran.incidents]
    return replace(side, ran=replace(side.ran, incidents=incidents, verdicts=verdicts))


class Statement(NamedTuple):
    """A statement is a key of a table in report/phrases.toml, and the facts that fill its gaps."""

    key: str
    facts: tuple[object, ...] = ()


class Finding(Struct, frozen=True, kw_only=True):
    # A REGRESSION gives exit code 1, and what is UNJUDGED gives 3. BEHAVIOUR is to be reviewed, and a FIX is news.
    kind: Kind
    # This tells what happened, by the table [program-finding]. [program-advice] has what to do under the same key.
    what: Statement
    # An [[accept]] entry names the finding by these two. The id is made as a case's is: see `id_of`.
    id: str
    failure: Failure
    # These are the user's source line, and the library's if a library made the call, each as "file:number: text".
    places: tuple[str, ...] = ()
    # This is a message of torch, of an installer or of the judge. The report masks what may be private in it.
    detail: str = ""
    accepted_by: Remark | None = None

    @property
    def subject(self) -> str:
        return self.id.partition("/")[0]


class Answer(Struct, frozen=True):
    question: Question
    # The first of a kind is told first.
    findings: list[Finding]
    # These tell what was looked at and found in order, by the table [program-summary].
    summary: list[Statement] = []
    # These keep the exit code from being 0, and no entry can accept them. They are in the table [program-doubt].
    doubts: list[Statement] = []
    # The question could be answered only in part, for a reason that another answer or the summary gives.
    is_partial: bool = False


def id_of(subject: str, places: tuple[str, ...] = (), label: str = "") -> str:
    """Names a finding about an operator, a name or a package. Without a label, the user's source line is that."""
    return f"{subject.lower().replace('/', ':')}/{Variant.FUNCTIONAL}/{NO_DTYPE}/{label or line_of(places)}"
