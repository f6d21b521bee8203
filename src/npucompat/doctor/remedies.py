"""The parts of causes and fixes that depend on the installed versions, or on the rest of a message."""

import re
import shlex
from collections.abc import Mapping
from typing import NamedTuple

from npucompat.environment import cann
from npucompat.matrix import pairings
from npucompat.matrix.model import CPU_INDEX
from npucompat.matrix.versions import cann_order, package_version
from npucompat.model.chips import CHIPS, package_family
from npucompat.model.records import Asked

_PACKAGES = {
    "yaml": "pyyaml", "pkg_resources": "'setuptools<81'", "google": "protobuf", "absl": "absl-py", "attr": "attrs",
}  # fmt: skip
KERNEL = re.compile(r"\b(aclnn(?!Status)[A-Z]\w*?)(?:GetWorkspaceSize)?\b", re.ASCII)
_REPORTED = re.compile(r"(?m)^.*(?:\bE[A-Z\d]\d{4}\b|\[FUNC:|OpName:).*", re.ASCII)
# All that stands before a sentence: the exception, CANN's code or operator, the process, the time, and the code again.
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
    others = pairings.torch_npu_for(stack.torch)
    return Diagnosis(
        f"torch {stack.torch} and torch_npu {stack.torch_npu} do not match: that torch_npu is built for torch "
        f"{wanted}.",
        f"pip install torch=={wanted} --index-url {CPU_INDEX}"
        + (f"  (or: pip install torch_npu=={others[-1]})" if others else ""),
    )


def activation(stack: Asked) -> str:
    found = sorted(cann.installed(), key=lambda one: (one.version == stack.cann, cann_order(one.version)))
    if found:
        return f"source {shlex.quote(str(found[-1].script))}"
    return (
        f"source CANN's set_env.sh. None is in /usr/local/Ascend or ~/Ascend here: install CANN "
        f"{stack.cann or 'for this torch_npu'} or, with no NPU, use `npucompat run --device dry`"
    )


def ops_package(version: str, chip: str = "") -> str:
    family = package_family(chip) if chip else "CHIP"
    new = f"Ascend-cann-{family}-ops"
    old = "Atlas-A3-cann-kernels" if family == "A3" else f"Ascend-cann-kernels-{family}"
    if version:
        name = f"{old if cann_order(version) < cann_order('8.5.0') else new}_{version}_*.run"
    else:
        name = f"{new} (before CANN 8.5: {old})"
    return name if chip else f"{name}, where CHIP is 910b, A3, 310p, 910 or 950"


def _plain(name: str) -> str:
    return name.lower().removeprefix("npu_").replace("_", "")


class Fields:
    """What a sign's texts can name in braces, besides the groups of its pattern."""

    def __init__(self, stack: Asked, text: str, groups: Mapping[str, str | None]) -> None:
        self.stack, self.text = stack, text
        self.groups = {name: value for name, value in groups.items() if value}

    def __getitem__(self, name: str) -> str:
        return self.groups.get(name) or str(getattr(self, name)())

    def kernel(self) -> str:
        named = KERNEL.search(self.text)
        return named[1] if named else "The kernel"

    def op(self) -> str:
        """The suite's name for the operator in the message; empty if it has none."""
        from npucompat.suite.catalogue import operators

        name = self.groups.get("name") or re.sub(r"^aclnn(?:Inplace)?|V\d$", "", self.kernel())
        if name in operators():
            return name
        return next((known for known in operators() if _plain(known) == _plain(name)), "")

    def reason(self) -> str:
        """The sentence that the sign picked out, or else CANN's first."""
        lines = [self.groups["said"]] if "said" in self.groups else _REPORTED.findall(self.text)
        sentences = (_HEADING.sub("", line).partition("[FUNC:")[0].strip(".! ") for line in lines)
        said = next((said for said in sentences if said and said != "Inner Error"), "the log gives no reason")
        # Half of a secret could not be masked, so the cut is made between words.
        return said if len(said) <= 300 else re.sub(r"[!-~]*$", "", said[:300]) + "..."

    def operation(self) -> str:
        return "an operation"

    def dtype(self) -> str:
        name = self.groups["cann_dtype"].lower()
        return {"float": "float32", "double": "float64", "bf16": "bfloat16"}.get(name, name)

    def ops_package(self) -> str:
        # Only the log can say which chip it ran on.
        named = re.search(r"(?i)(?:soc_?version|NPU type)\W+(Ascend[\w-]+)", self.text)
        return ops_package(self.stack.cann, named[1] if named and named[1] in CHIPS else "")

    def activation(self) -> str:
        return activation(self.stack)

    def paired_cann(self) -> str:
        version = self.stack.torch_npu
        return f"CANN {pairings.cann_for(version)}" if version else "the CANN that the vendor pairs with torch_npu"

    def cann_packages(self) -> str:
        return shlex.join(cann.python_requirements(self.stack.cann or "8.0.0"))

    def package(self) -> str:
        module = self.groups["module"]
        return _PACKAGES.get(module, module)

    def torch(self) -> str:
        return self.stack.torch or "VERSION"

    def torch_npu(self) -> str:
        return self.stack.torch_npu or "OLD"

    def newest(self) -> str:
        return max(pairings.lines(), key=pairings.release_order)

    def cpu_index(self) -> str:
        return CPU_INDEX

    def nearest(self) -> str:
        """The listed versions on either side of a missing one."""
        stable = [version for version in pairings.lines() if not pairings.is_preview(version)]
        versions = map(pairings.torch_for, stable) if self.groups["project"].lower() == "torch" else stable
        known = sorted(set(versions) - {self.groups["version"]}, key=pairings.release_order)
        try:
            place = pairings.release_order(package_version(self.groups["version"]))
        except ValueError:
            return known[-1]
        below = sum(pairings.release_order(version) <= place for version in known)
        return " or ".join(known[max(below - 1, 0) : below + 1])
