"""Which combinations still need measuring, told from stored results alone."""

from collections.abc import Iterable, Sequence

from npucompat.matrix.model import Combination
from npucompat.model.records import Asked, Run, Selection, rules_for


def _key(asked: Asked) -> tuple[str, ...]:
    """Without the Python, which may be that of the host that measured."""
    return asked.id, asked.torch, asked.torch_npu, asked.cann, asked.soc


def is_up_to_date(run: Run, suite: str, selection: Selection) -> bool:
    """Whether it has all of this selection, by today's cases and rules."""
    return run.complete and (run.suite, run.rules, run.selection) == (suite, rules_for(run.asked.device), selection)


def without_result(combinations: Sequence[Combination], runs: Iterable[Run], suite: str) -> list[Combination]:
    done = {_key(run.asked) for run in runs if is_up_to_date(run, suite, Selection())}
    return [combination for combination in combinations if _key(combination.asked) not in done]
