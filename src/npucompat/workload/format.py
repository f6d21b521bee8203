"""Defines the content of a workload file, which docs/workloads.md describes."""

import math
from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct

FORMAT = 1
Count = Annotated[int, Meta(ge=0, le=2**60)]
Sizes = Annotated[tuple[Annotated[int, Meta(ge=0, le=2**40)], ...], Meta(max_length=25)]


class RecordedTensor(Struct):
    shape: Sizes
    dtype: str
    range: tuple[float, float] = (-1.0, 1.0)
    strides: Sizes | None = None
    grad: bool = False
    host: bool = False

    def __post_init__(self) -> None:
        if math.prod(self.shape) > 2**40:
            raise ValueError("a tensor may have at most 2^40 elements")
        if len(self.strides or self.shape) != len(self.shape):
            raise ValueError("a tensor needs a stride for each size")
        if not -math.inf < self.range[0] <= self.range[1] < math.inf:
            raise ValueError("a tensor needs a finite range from low to high")


class RecordedCall(Struct, omit_defaults=True):
    # This is the function's dotted path.
    op: str
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    count: Count = 1
    # This counts how often the call's backward ran.
    backward: Count = 0

    def tensors(self) -> list[dict[str, Any]]:
        return list(tensors_in([self.args, self.kwargs]))


class WorkloadFile(Struct):
    workload_format: int
    calls: list[RecordedCall]
    # This counts what the program did beside those calls, by "name: reason".
    not_recorded: dict[str, Count] = {}


def tensors_in(value: Any) -> Iterator[dict[str, Any]]:
    """Yields the tensors among a call's arguments, as they stand in the file."""
    if isinstance(value, dict) and isinstance(value.get("tensor"), dict) and len(value) == 1:
        yield value["tensor"]
    elif isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)
