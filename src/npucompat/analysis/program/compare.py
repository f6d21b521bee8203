"""Gathers the answers to the questions about a program, applies [[accept]], and gives the exit code."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from npucompat.analysis.changes import BLOCKING, Kind
from npucompat.analysis.compare import CANNOT_TELL, NO_REGRESSION, REGRESSED
from npucompat.analysis.program import costs, numbers, running
from npucompat.analysis.program.findings import Answer, Finding, Side, Statement
from npucompat.analysis.program.stack import extensions, install, names
from npucompat.matrix.model import Remark
from npucompat.model.facts import DeviceName
from npucompat.model.privacy import for_publishing
from npucompat.model.records import cell_key

Producer = Callable[[Side, Side], Answer]
# Each answers one question. The first ones are asked in any case, and the others if the command ran on both sides.
OF_THE_STACK: tuple[Producer, ...] = (install.answer, names.answer, extensions.answer)
OF_THE_RUN: tuple[Producer, ...] = (running.answer, numbers.answer, costs.answer)


class ProgramComparison(NamedTuple):
    old: Side
    new: Side
    # They are in the order of their questions.
    answers: list[Answer]
    doubts: list[Statement]
    unused_acceptances: list[Remark]

    def of_kind(self, *kinds: Kind) -> list[Finding]:
        return [finding for answer in self.answers for finding in answer.findings if finding.kind in kinds]

    @property
    def exit_code(self) -> int:
        if self.of_kind(Kind.REGRESSION):
            return REGRESSED
        return CANNOT_TELL if self.doubts or self.of_kind(*BLOCKING) else NO_REGRESSION


def _settled(answer: Answer, accepted: Sequence[Remark]) -> Answer:
    """Keeps the first finding of each id and failure, and marks those that an entry accepts."""
    findings: dict[object, Finding] = {}
    for finding in answer.findings:
        id = for_publishing(finding.id)
        remark = next(
            (one for one in accepted if one.failure in ("", finding.failure) and one.matches(cell_key(id), id)), None
        )
        key = (id, finding.failure, finding.kind, finding.what.key)
        if remark and finding.kind in BLOCKING:
            finding = replace(finding, kind=Kind.ACCEPTED, accepted_by=remark)
        findings.setdefault(key, replace(finding, id=id))
    return replace(answer, findings=list(findings.values()))


def _doubts(old: Side, new: Side, answers: list[Answer], dry_suffices: bool) -> Iterator[Statement]:
    for name, side in (("old", old), ("new", new)):
        if side.not_run:
            yield Statement("not-run", (name, side.not_run))
    for answer in answers:
        yield from answer.doubts
    is_explained = any(finding.kind in BLOCKING for answer in answers for finding in answer.findings)
    if not (new.not_run or new.ran_to_its_end or is_explained):
        # Even an accepted error hides all that would have come after it.
        yield Statement("ended-early", (new.ran.code,))
    if old.verdicts.loaded and new.verdicts.loaded and old.verdicts.loaded.evidence != new.verdicts.loaded.evidence:
        yield Statement("other-evidence", (old.verdicts.loaded.evidence, new.verdicts.loaded.evidence))
    if DeviceName.DRY in (old.asked.device, new.asked.device) and not dry_suffices:
        yield Statement("dry")


def compare(old: Side, new: Side, accepted: Sequence[Remark] = (), dry_suffices: bool = False) -> ProgramComparison:
    applicable = [remark for remark in accepted if remark.covers(new.asked)]
    producers = OF_THE_STACK if old.not_run or new.not_run else (*OF_THE_STACK, *OF_THE_RUN)
    answers = [_settled(produce(old, new), applicable) for produce in producers]
    used = {finding.accepted_by for answer in answers for finding in answer.findings}
    # An entry may be meant for the suite, unless it names a source line.
    unused = [remark for remark in applicable if remark not in used and ".py:" in remark.case.rpartition("/")[2]]
    return ProgramComparison(old, new, answers, list(_doubts(old, new, answers, dry_suffices)), unused)
