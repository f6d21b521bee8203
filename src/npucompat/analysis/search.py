"""Finds operators by the names that people have at hand. The page applies the same patterns to the same index."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from npucompat.analysis.grid import Grid

# In a pasted error message, only these count.
TELLING = r"aclnn\w+|aten::[\w.]+"
# This matches what does not tell one operator from another, in lower case.
NOISE = (
    r"^(?:(?:torch|torch_npu|ops|aten|npu|nn|functional|f|tensor|_c|_nn|x)(?:\.|::)|_?native_)+"
    r"|(?:\.(?:tensor|scalar|default|out|self|dim|int$)\w*|_backward(?:_data)?|_with_indices|getworkspacesize|\(.*)+$"
    r"|[-_.:'\"`]"
)
_noise = re.compile(NOISE)
# These names differ from the operator's in more than their spelling.
_ALSO_CALLED = {
    r"interpolate\.(.*)": (r"upsample_\1", "upsample"),
    r"conv(_transpose)?\dd": ("convolution",),
    "scaled_dot_product_attention": ("sdpa", "MultiheadAttention"),
    "cross_entropy": ("cross_entropy_loss",),
}


@functools.cache
def search_key(name: str) -> str:
    return _noise.sub("", name.strip().lower())


def _aliases(op: str) -> Iterable[str]:
    yield from (op.partition(".")[0], op.removeprefix("linalg.").removeprefix("special.").removeprefix("fft."))
    for pattern, names in _ALSO_CALLED.items():
        if match := re.fullmatch(pattern, op):
            yield from map(match.expand, names)


def search_index(grid: Grid, other_names: Mapping[str, Iterable[str]]) -> list[dict[str, list[str]]]:
    kernels_of = {
        op: set().union(*{cell.kernels for outcome in set(outcomes) for cell in outcome.cells.values()})
        for op, outcomes in grid.outcomes.items()
    }
    return index_of(kernels_of, other_names)


def index_of(
    kernels_of: Mapping[str, Iterable[str]], other_names: Mapping[str, Iterable[str]]
) -> list[dict[str, list[str]]]:
    """Returns the operators for each key: by their own names, then by other names, then by their kernels."""
    tiers: list[dict[str, list[str]]] = [defaultdict(list) for _ in range(3)]
    for op, kernels in kernels_of.items():
        for tier, names in zip(tiers, ([op], [*_aliases(op), *other_names.get(op, ())], kernels), strict=True):
            for key in sorted(set(map(search_key, names)) - {""}):
                tier[key].append(op)
    return tiers


def operators_named(text: str, index: list[dict[str, list[str]]]) -> list[str]:
    key = search_key(next(iter(re.findall(TELLING, text)), text))
    return next((tier[key] for tier in index if key in tier), [])
