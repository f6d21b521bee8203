"""Names each overload that no case reaches, and each argument that no case varies.

    TORCH_DEVICE_BACKEND_AUTOLOAD=0 python tools/unvaried_arguments.py [OPERATOR...]

An argument counts as varied if the CPU takes the call, and gives another result than it does with the default. Only
then does a case show a wrapper that ignores the argument. To close a gap, add a value to suite/arguments/choices.py, or
a call to the operator's declaration or to suite/operators/further_*.py.
"""

import math
import sys
import warnings
from collections import defaultdict
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from unvaried_reasons import EXCEPTIONS

from npucompat.judge.reference import NoReference, Reference
from npucompat.model.facts import Variant
from npucompat.model.traits import Alteration
from npucompat.suite import catalogue
from npucompat.suite.arguments.choices import strings_of
from npucompat.suite.arguments.signatures import REQUIRED, function_of
from npucompat.suite.cases import Scalar, Tensor, Variants

# These change where or how a result is made, and not its values.
WITHOUT_EFFECT = (
    "assume_unique", "check_errors", "compute_mode", "copy", "device", "dropout_p", "hermitian", "implicit",
    "memory_format", "non_blocking", "onesided", "output_size", "sorted", "stable", "training", "unsafe",
)  # fmt: skip


def is_valid(case):
    try:
        return bool(Reference(case).dtypes)
    except NoReference:
        return False


def result_of(case, with_gradients):
    """Returns what the CPU gives, or None if it refuses the call."""
    reference = Reference(replace(case, operator=replace(case.operator, formula=None)))
    try:
        return [reference.dtypes, *(reference.gradients if with_gradients else reference.outputs)]
    except NoReference:
        return None


def are_equal(one, other):
    if one is None or other is None or one[0] != other[0]:
        return one is other
    return all(np.array_equal(a, b, equal_nan=a.dtype.kind in "fc") for a, b in zip(one[1:], other[1:], strict=True))


def has_effect(case, signature, parameter):
    operator, sample = case.operator, case.sample
    is_tensor = type(signature.given(sample)[parameter]) is Tensor
    if is_tensor or operator.verify or operator.reference or parameter.name in WITHOUT_EFFECT:
        return True
    usual = signature.with_argument(sample, parameter, parameter.default)
    usual = replace(usual, kwargs={name: value for name, value in usual.kwargs.items() if name != parameter.name})
    ways = (False, True) if Variants.BACKWARD in operator.variants else (False,)
    return any(not are_equal(result_of(case, way), result_of(replace(case, sample=usual), way)) for way in ways)


def plain(value):
    return value.value if type(value) is Scalar else tuple(value) if type(value) is list else value


def demands(function, signature):
    """Yields a parameter's name, what it lacks, and a test that takes a case and the parameter's value in it."""
    for parameter in signature.parameters:
        default, strings = parameter.default, strings_of(function, parameter)

        def varies(case, value, parameter=parameter):
            return plain(value) != parameter.default and has_effect(case, signature, parameter)

        for wanted in strings or ((True, False) if parameter.kind == "bool" and default is REQUIRED else ()):
            yield parameter, f"is never {wanted!r}", lambda case, value, wanted=wanted: value == wanted
        if parameter.kind == "str" and not strings and not function.startswith("npu_"):
            yield parameter, "has no list of its values in choices.py", lambda case, value: False
        if default is not REQUIRED:
            yield parameter, "never changes a result", varies
        if parameter.kind == "Tensor" and parameter.takes_none:
            yield parameter, "is never None", lambda case, value: value is None
            if default is REQUIRED:
                yield parameter, "is never given", lambda case, value: value is not None


class Gap(NamedTuple):
    # This is `function:parameter`, or `function:overload`.
    name: str
    overload: str
    what: str

    @property
    def excuse(self):
        """This is the pattern that excuses the gap, if one does."""
        patterns = (pattern for listed in EXCEPTIONS.values() for pattern in listed)
        return next((one for one in patterns if fnmatchcase(self.name + self.overload * ("(" in one), one)), None)

    def __str__(self):
        return f"{self.name} {self.what} {self.overload}"


def written(signature):
    words = (f"{one.kind}{'' if one.length is None else '-list'}-{one.name}" for one in signature.parameters)
    return f"({', '.join(words)})"


def gaps_of(function, signatures, cases):
    reaching = defaultdict(list)
    for case in cases:
        strictly = [signature for signature in signatures if signature.takes(case.sample, strictly=True)]
        for signature in strictly or (signature for signature in signatures if signature.takes(case.sample)):
            reaching[signature].append((case, signature.given(case.sample)))
    for signature in signatures:
        if not any(is_valid(case) for case, _ in reaching[signature]):
            yield Gap(f"{function}:overload", written(signature), "is reached by no case")
            continue
        for parameter, lack, is_met in demands(function, signature):
            calls = ((case, given.get(parameter, parameter.default)) for case, given in reaching[signature])
            if not any(is_met(case, value) and is_valid(case) for case, value in calls):
                yield Gap(f"{function}:{parameter.name}", written(signature), lack)


def calls_of(operator, variant):
    """Returns a case for each call. The CPU may crash on extreme integers, and on the calls of other rules."""
    cases = (case for case in catalogue.cases_of(operator) if case.variant is variant)
    usual = (case for case in cases if not case.layout and case.sample.values in ("", "special"))
    safe = (case for case in usual if case.alteration in (Alteration.NONE, Alteration.ARGUMENT))
    found = {}
    for case in safe:
        # One size stands for the others, and so does one dtype unless the call names it.
        outline = case.sample.map(lambda leaf: (len(leaf.shape), leaf.domain) if type(leaf) is Tensor else leaf)
        sizes = case.seed if case.sample.beyond_formula or case.alteration else ""
        found.setdefault((repr(outline), sizes, case.sample.values, "same" in case.id and case.dtype), case)
    return found.values()


def all_gaps(operators):
    """Several rows may share a function, as the modes of `interpolate` do."""
    by_function = defaultdict(list)
    for operator in operators:
        variant = Variant.INPLACE if operator.inplace_only else Variant.FUNCTIONAL
        function, signatures = function_of(operator, variant)
        by_function[function, tuple(signatures)] += calls_of(operator, variant) if signatures else ()
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for (function, signatures), cases in by_function.items():
            cases.sort(key=lambda case: sum(math.prod(tensor.shape) or 2**10 for tensor in case.sample.tensors()))
            yield from gaps_of(function, signatures, cases)


if __name__ == "__main__":
    known = catalogue.operators()
    found = [gap for gap in all_gaps(map(known.get, sys.argv[1:] or known)) if not gap.excuse]
    print(*found, sep="\n")
    sys.exit(bool(found))
