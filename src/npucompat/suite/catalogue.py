"""All declared operators, the user's among them, and their cases."""

import functools
import importlib
import re
import runpy
from collections.abc import Iterable

from msgspec.structs import replace

from npucompat.errors import InputError
from npucompat.model.facts import Variant
from npucompat.suite import programs
from npucompat.suite.arguments.cases import with_other_arguments
from npucompat.suite.cases import Case, Operator
from npucompat.suite.derive import derive
from npucompat.suite.dtypes import ALL
from npucompat.suite.operators.distributed import rank_cases
from npucompat.suite.operators.further import with_further_calls
from npucompat.suite.vendor_cases import vendor_cases

# These are modules of operators/. The costliest come first, so that workers end together.
FAMILIES = (
    "softmax", "reductions", "normalisation", "matmul", "convolution", "pooling", "scans", "sorting", "elementwise",
    "binary", "comparison", "activations", "special", "interpolation", "attention", "recurrent", "losses", "indexing",
    "scatter", "shapes", "casts", "factories", "linalg", "fft", "random", "foreach", "optimisers",
    "autocast", "internals", "vendor", "distributed",
)  # fmt: skip
# Each of these modules adds to the family that its name begins with.
_FURTHER_MODULES = (
    "reductions_rare", "normalisation_native", "matmul_grouped", "pooling_rare", "sorting_rare", "binary_rare",
    "comparison_rare", "special_rare", "recurrent_plain", "losses_rare", "scatter_rare", "shapes_wrappers",
    "factories_rare", "linalg_rare", "fft_rare", "random_rare", "foreach_rare", "internals_rare", "internals_backward",
)  # fmt: skip


def _from_file(path: str) -> list[Operator]:
    dtypes = ", ".join(ALL)
    try:
        declared = runpy.run_path(path).get("OPERATORS")
        if not isinstance(declared, (list, tuple)) or not all(isinstance(entry, Operator) for entry in declared):
            raise ValueError("it must set OPERATORS to a list of Operator")
        for operator in declared:
            if not re.fullmatch(r"[a-z_][a-z0-9_.-]*", operator.name) or not set(operator.dtypes) <= set(ALL):
                raise ValueError(f"{operator.name!r} needs a plain, lower-case name, and dtypes out of {dtypes}")
            if not cases_of(operator):
                raise ValueError(f"{operator.name!r} has no samples")
    except Exception as error:
        message = f"{path}: cannot load its operators: {type(error).__name__}: {error}."
        if isinstance(error, ImportError):
            message += " It is also read where torch is not installed: import torch inside functions."
        raise InputError(message) from None
    return list(declared)


@functools.cache
def built_in() -> dict[str, Operator]:
    return {
        operator.name: with_further_calls(replace(operator, family=module.partition("_")[0]))
        for module in (*FAMILIES, *_FURTHER_MODULES)
        for operator in importlib.import_module(f"npucompat.suite.operators.{module}").OPERATORS
    }


@functools.cache
def operators(user_files: tuple[str, ...] = ()) -> dict[str, Operator]:
    found = dict(built_in())
    for path in user_files:
        for operator in _from_file(path):
            if operator.name in found:
                raise InputError(f"{path}: there is already an operator named {operator.name!r}. Choose another name.")
            found[operator.name] = operator
    return found


def _in_graph(operator: Operator, derived: list[Case]) -> list[Case]:
    """Takes the first ordinary call, and the first with another number of tensors, which is often a scalar's."""
    # Fused operators are made for half precision.
    dtype = "float16" if operator.reference and "float16" in operator.dtypes else operator.dtypes[0]
    ordinary = Variant.INPLACE if operator.inplace_only else Variant.FUNCTIONAL
    chosen: dict[int, Case] = {}
    for case in derived:
        if (
            case.dtype == dtype
            and case.variant is ordinary
            and not (case.edge or case.alteration or case.sample.values)
        ):
            chosen.setdefault(len(case.sample.tensors()), case)
    return [
        replace(case, id=case.id.replace(f"/{ordinary}/", f"/{Variant.GRAPH}/", 1), variant=Variant.GRAPH)
        for case in list(chosen.values())[:2]
    ]


def cases_of(operator: Operator, dtypes: Iterable[str] = ()) -> list[Case]:
    wanted = set(dtypes or operator.dtypes)
    chosen = [dtype for dtype in operator.dtypes if dtype in wanted]
    if operator.needs_two_ranks:
        return [case for dtype in chosen for case in rank_cases(operator, dtype)]
    derived = [case for dtype in chosen for case in with_other_arguments(operator, dtype, derive(operator, dtype))]
    # A view launches nothing, and a seeded program would make its own generator during the capture.
    if not (operator.view or operator.program is programs.seeded):
        derived += _in_graph(operator, derived)
    return derived + [case for case in vendor_cases(operator) if case.dtype in wanted]
