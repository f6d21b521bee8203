"""Further calls of the catalogue's operators: overloads and options for which only a person can choose valid values.

They need no formula, since torch's float64 result on the CPU judges them. Unless `only` names their dtypes, they are
made in the operator's first dtype alone.
"""

from msgspec.structs import replace

from npucompat.suite.declare import Operator
from npucompat.suite.operators import further_layers, further_maths, further_tensors

CALLS = further_maths.CALLS | further_tensors.CALLS | further_layers.CALLS


def with_further_calls(operator: Operator) -> Operator:
    further = [
        replace(sample, dtypes=sample.dtypes or operator.dtypes[:1], beyond_formula=True)
        for sample in CALLS.get(operator.name, ())
    ]
    return replace(operator, samples=[*operator.samples, *further])
