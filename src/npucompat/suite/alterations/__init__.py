"""Alters each declared call in one respect. docs/verdicts.md lists the rules, and tells how the results are judged.

The rules are blind: the CPU says, when a case runs, whether its call is valid.
"""

from collections.abc import Iterator, Sequence

from npucompat.suite.alterations import gradients, numbers, operands, sizes
from npucompat.suite.alterations.calls import Altered, chosen_calls
from npucompat.suite.cases import Operator, Sample


def altered_calls(operator: Operator, usable: Sequence[Sample], dtype: str) -> Iterator[tuple[Sample, Altered]]:
    """Yields each altered call after the declared call from which it was made."""
    # Under autocast, the CPU chooses other dtypes, so it cannot say what is right.
    if operator.autocast:
        return
    for call in chosen_calls(operator, usable, dtype):
        for rule in (*sizes.RULES, *numbers.RULES, *operands.RULES, *gradients.RULES):
            yield from ((call.sample, altered) for altered in rule(call))
