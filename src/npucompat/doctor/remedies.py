"""Fills in the parts of causes and fixes that depend on the installed versions, or on the rest of a message."""

import functools
import re
import shlex
from collections.abc import Mapping
from typing import NamedTuple

from npucompat.environment.cann import toolkit
from npucompat.matrix import pairings
from npucompat.matrix.model import CPU_INDEX
from npucompat.matrix.versions import cann_order
from npucompat.model.chips import CHIPS, package_family
from npucompat.model.privacy import shortened
from npucompat.model.records import Asked

_PACKAGES = {
    "yaml": "pyyaml", "pkg_resources": "'setuptools<81'", "google": "protobuf", "absl": "absl-py", "attr": "attrs",
}  # fmt: skip
_DTYPES = {"float": "float32", "double": "float64", "bf16": "bfloat16"}
KERNEL = re.compile(r"\b(aclnn(?!Status)[A-Z]\w*?)(?:GetWorkspaceSize)?\b", re.ASCII)
_CHIP = re.compile(r"(?i)(?:soc_?version|NPU type)\W+(Ascend[\w-]+)")
_REPORTED = re.compile(r"(?m)^.*(?:\bE[A-Z\d]\d{4}\b|\[FUNC:|OpName:).*", re.ASCII)
# These stand before CANN's sentence: the exception, the code or operator, the process and the time.
_HEADING = re.compile(
    r"^(?:.*\bE[A-Z\d]\d{4}\b\)?:?|.*OpName:\[\w*\]|.*?\wError:|\[(?i:bug)\]:?)? *"
    r"(?:\[PID: ?\d+\] *)?(?:[\d-]{10}-[\d:.]{8,} *)?",
    re.ASCII,
)


class Diagnosis(NamedTuple):
    cause: str
    fix: str

    def __str__(self) -> str:
        return f"{self.cause} To fix it: {self.fix}"


def mismatch(stack: Asked) -> Diagnosis | None:
    if not (stack.torch and stack.torch_npu) or stack.torch == (wanted := pairings.torch_for(stack.torch_npu)):
        return None
    cause = f"torch {stack.torch} and torch_npu {stack.torch_npu} do not match"
    fix = f"pip install torch=={wanted} --index-url {CPU_INDEX}"
    if others := pairings.torch_npu_for(stack.torch):
        fix += f"  (or: pip install torch_npu=={others[-1]})"
    return Diagnosis(f"{cause}: that torch_npu is built for torch {wanted}.", fix)


@functools.cache
def activation(stack: Asked) -> str:
    if found := sorted(toolkit.installed(), key=lambda one: (one.version == stack.cann, cann_order(one.version))):
        return f"source {shlex.quote(str(found[-1].script))}"
    return (
        f"source CANN's set_env.sh. None is in /usr/local/Ascend or ~/Ascend here: install CANN "
        f"{stack.cann or 'for this torch_npu'} or, with no NPU, use `npucompat run --device dry`"
    )


def ops_package(version: str, chip: str = "") -> str:
    family = package_family(chip) if chip else "CHIP"
    if version:
        name = f"{toolkit.operator_package(version, family)}_{version}_*.run"
    else:
        new, old = (toolkit.operator_package(cann, family) for cann in ("8.5.0", "8.0.0"))
        name = f"{new} (before CANN 8.5: {old})"
    return name if chip else f"{name}, where CHIP is 910b, A3, 310p, 910 or 950"


def suite_operator(fields: Mapping[str, str]) -> str:
    """Returns the suite's name for the operator that an error names, or an empty text if the suite lacks it."""
    from npucompat.suite.catalogue import operators

    def plain(name: str) -> str:
        return name.lower().removeprefix("npu_").replace("_", "")

    name = fields.get("name") or re.sub(r"^aclnn(?:Inplace)?|V\d$", "", fields["kernel"])
    if name in operators():
        return name
    return next((known for known in operators() if plain(known) == plain(name)), "")


def _reason(lines: list[str]) -> str:
    for line in lines:
        sentence = _HEADING.sub("", line).partition("[FUNC:")[0].strip(".! ")
        if sentence and sentence != "Inner Error":
            return shortened(sentence, 300)
    return "the log gives no reason"


def fields_for(stack: Asked, text: str, groups: Mapping[str, str]) -> dict[str, str]:
    """Returns what a sign's texts can name in braces. `groups` are those that its pattern matched in `text`."""
    kernel, chip, dtype = KERNEL.search(text), _CHIP.search(text), groups.get("cann_dtype", "").lower()
    paired_cann = "the CANN that the vendor pairs with torch_npu"
    if stack.torch_npu:
        paired_cann = f"CANN {pairings.cann_for(stack.torch_npu)}"
    return {
        "activation": activation(stack),
        "call": "this call",
        "cann_packages": shlex.join(toolkit.python_requirements(stack.cann or "8.0.0")),
        "cpu_index": CPU_INDEX,
        "dtype": _DTYPES.get(dtype, dtype),
        "kernel": kernel[1] if kernel else "The kernel",
        "library": "LIBRARY",
        "newest": max(pairings.lines(), key=pairings.release_order),
        "operation": "an operation",
        # Only the log can say which chip the program ran on.
        "ops_package": ops_package(stack.cann, chip[1] if chip and chip[1] in CHIPS else ""),
        "package": _PACKAGES.get(module := groups.get("module", ""), module),
        "paired_cann": paired_cann,
        "reason": _reason([groups["said"]] if "said" in groups else _REPORTED.findall(text)),
        "torch": stack.torch or "VERSION",
        "torch_npu": stack.torch_npu or "OLD",
        **groups,
    }
