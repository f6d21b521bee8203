"""Declares thin wrappers and rare functions. They get few dtypes and edge values, which keeps a whole run short."""

from typing import Any

from npucompat.suite.declare import BACKWARD, EXACT, Operator, Sample

SINGLE = ("float32",)
SINGLE_AND_LONG = ("float32", "int64")


def rare(name: str, *samples: Sample, **options: Any) -> Operator:
    usual: dict[str, Any] = {"dtypes": SINGLE, "variants": BACKWARD, "edges": ()}
    return Operator(name, samples, **(usual | options))


def moving(name: str, *samples: Sample, **options: Any) -> Operator:
    """Declares a rare operator that only selects or moves values."""
    return rare(name, *samples, **{"accuracy": EXACT, "dtypes": SINGLE_AND_LONG, **options})
