"""Gives the files of earlier releases the fields that they lack."""

import functools
import re

from msgspec.structs import replace

from npucompat.model.chips import package_family
from npucompat.model.facts import Check, Status
from npucompat.model.formats import why_format_lost
from npucompat.model.names import DTYPES, NO_DTYPE
from npucompat.model.privacy import distinct, for_publishing
from npucompat.model.records import CaseResult, Expected, NotReplayed, Run
from npucompat.model.traits import DTYPE_GAP, NO_TRAITS, Argument, Operand, Traits, tensor_names

_WITHOUT_REFERENCE = (
    "torch refuses this call", "torch has no gradient", "torch does not write", "this chip saturates", "the result has",
    "the CPU has no such operator to", "an integer out=",
)  # fmt: skip
_LABEL = re.compile(r"(?:vendor:)?(.*?)(?:@([a-z-]+))?(?:(?<!\de)\+[0-9a-f]+)?((?:/[\w-]+)*)", re.DOTALL)
_TENSOR = re.compile(r"(0d|\d+(?:x\d+)*)(?:\.(?!format)([a-z]+\d+|bool))?(?:\.format(-?\d+))?")
_LITERAL = re.compile(r"-?(inf|nan|\d+\.?\d*(e[-+]?\d+)?)|True|False|None|\.\.\.")
# A label has einsum's equation without its ">".
_EQUATION = re.compile(r"([a-z.,]+)-([a-z.]*),")
_CONSTANTS = ("channels_last", "channels_last_3d", "contiguous_format", "preserve_format", *DTYPES)


def _item(text: str, may_be_vector: bool) -> Operand | str:
    """A bare number may be a setting, or the length of a vector."""
    if (match := _TENSOR.fullmatch(text)) and (may_be_vector or not text.isdecimal()):
        shape = () if match[1] == "0d" else tuple(map(int, match[1].split("x")))
        return Operand(shape, match[2] or "", int(match[3]) if match[3] else None)
    if text in _CONSTANTS or text == "same":
        return f"torch.{text.replace('same', DTYPE_GAP)}"
    return text if _LITERAL.fullmatch(text) else repr(text)


@functools.cache
def _arguments(text: str) -> tuple[Argument, ...]:
    arguments = []
    if equation := _EQUATION.match(text):
        arguments.append(Argument(repr("{}->{}".format(*equation.groups()))))
        text = text[equation.end() :]
    parsed = []
    for index, argument in enumerate(text.split(",") if text not in ("", "-") else ()):
        name, _, value = argument.rpartition("=")
        parsed.append((name, [_item(item, not (index or name)) for item in value.split(":")]))
    names = iter(tensor_names(sum(isinstance(item, Operand) for _, items in parsed for item in items)))
    for name, items in parsed:
        source = ", ".join(item if isinstance(item, str) else next(names) for item in items)
        tensors = tuple(item for item in items if isinstance(item, Operand))
        arguments.append(Argument(f"({source})" if items[1:] else source, name, tensors))
    return tuple(arguments)


@functools.cache
def _traits_in(label: str, has_out: bool) -> Traits:
    match = _LABEL.fullmatch(label)
    assert match, "every part of the pattern is optional"
    arguments, values, endings = match.groups("")
    layouts = endings.split("/")[1:]
    out = layouts.pop() if has_out and layouts else ""
    return Traits(_arguments(arguments), values, "/".join(layouts), out, guessed=True)


def traits_of_old_case(case: CaseResult) -> Traits:
    """Reads the traits from the id, which is all that an earlier release stored of them."""
    _, variant, dtype, label = case.id.split("/", 3)
    return NO_TRAITS if dtype == NO_DTYPE else _traits_in(label, variant == "out")


def _read_detail(case: CaseResult) -> None:
    if case.status is Status.ABSENT and case.detail.startswith(_WITHOUT_REFERENCE):
        case.check = Check.NO_REFERENCE
    elif case.worst and (match := re.match(r"(\d+) of \d+ wrong", case.detail)):
        case.worst = replace(case.worst, wrong=int(match[1]))
    elif match := re.match(r"(output|gradient) (\d+) should be (\w+) \[([\d, ]*)\]", case.detail):
        shape = tuple(map(int, re.findall(r"\d+", match[4])))
        case.expected = Expected(int(match[2]), match[1] == "gradient", match[3], shape)
    elif match := re.match(r"(?:input|expected) (\d+) (?:has|outputs)", case.detail):
        case.expected = Expected(int(match[1]))


def needs_migration(run: Run) -> bool:
    return run.judging_version.partition(".")[0] in ("", "0", "1", "2")


def migrate(run: Run) -> None:
    if not needs_migration(run):
        return
    if not run.judging_version:
        _from_first_release(run)
    _void_lost_formats(run)
    if run.judging_version == "2.2":
        for case in run.cases:
            case.invalid = case.detail == "torch_npu leaves the refusal to CANN"


def _from_first_release(run: Run) -> None:
    """The first release kept some facts only as sentences, and had one hash for its cases and its judging."""
    run.judging_version = f"0.{run.suite}"
    for key, calls in run.not_replayed.items():
        op, _, reason = key.partition(": ")
        run.skipped_calls.append(NotReplayed(op, reason, calls))
    if run.loaded:
        settings = dict(run.loaded.settings)
        capability = settings.pop("cpu_capability", run.loaded.cpu_capability)
        run.loaded = replace(run.loaded, cpu_capability=capability, settings=settings)
    tests = [case for case in run.cases if case.cell.dtype == NO_DTYPE]
    for case, name in zip(tests, distinct(for_publishing(case.id) for case in tests), strict=True):
        case.id = name
    for case in run.cases:
        if case.detail:
            _read_detail(case)


def _lost_format(case: CaseResult, casts_are_plain: bool) -> str:
    if case.formats:
        wanted = map(int, re.findall(r"\.format(-?\d+)", case.id))
        return next(filter(None, map(why_format_lost, wanted, case.formats)), "")
    if casts_are_plain and case.id.startswith("npu_format_cast/") and re.search(r"[,=]29\b", case.id):
        return why_format_lost(29, 2)
    return ""


def _void_lost_formats(run: Run) -> None:
    """Up to judging version 2, a case had a verdict even if it ran in a plain format in place of its private one."""
    if not run.loaded:
        return
    is_off = run.loaded.settings.get("allow_internal_format") == "false"
    casts_are_plain = is_off and package_family(run.loaded.chip) != "950"
    for case in run.cases:
        if case.status not in (Status.ABSENT, Status.NOT_RUN) and (lost := _lost_format(case, casts_are_plain)):
            case.detail = ": ".join(filter(None, (f"{lost}. Its status there was {case.status}", case.detail)))
            case.status, case.check, case.documented = Status.ABSENT, Check.NO_REFERENCE, False
