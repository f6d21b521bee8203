"""The English for facts that several output formats tell."""

import math
from collections.abc import Iterator, Mapping
from itertools import zip_longest

from npucompat.analysis.account import has_verdict
from npucompat.analysis.cells import DOCUMENTED, LIMITED, SHOWN_STATES
from npucompat.analysis.changes import OPEN, Cause, Change, Kind, has_larger_error
from npucompat.analysis.columns import Column
from npucompat.analysis.compare import Comparison, Finding, Reason, names_of
from npucompat.analysis.explain.problems import Problem
from npucompat.analysis.explain.topics import Topic
from npucompat.analysis.grid import Caveat, Grid
from npucompat.errors import suggestion
from npucompat.model.facts import RAISES, Check, Evidence, Failure, Route
from npucompat.model.privacy import for_publishing
from npucompat.model.records import INFINITE
from npucompat.report import phrases
from npucompat.report.phrases import Phrase

SYMBOLS = dict(zip(SHOWN_STATES, "–✓≈○?◕◐·⊘∅✗!T☠", strict=True))
EVIDENCE_MEANS = {
    Evidence.NPU: "measured on an Ascend NPU",
    Evidence.DRY: (
        "a dry run, not hardware. Kernels were emulated and CANN's refusals are taken from its source, so CANN's own "
        "numerics are unknown"
    ),
    Evidence.TEST_KERNELS: "npucompat's own test kernels: no evidence about CANN or any NPU",
    Evidence.CPU: "plain torch on a CPU: no evidence about any NPU",
    Evidence.CUDA: "plain torch on a GPU: no evidence about any NPU",
}
_EVIDENCE_IN_CHINESE = {
    Evidence.NPU: "NPU 实测：数值在昇腾 NPU 上测得。",
    Evidence.DRY: "空跑：未使用硬件。内核由模拟器计算，CANN 的拒绝规则取自其源码，因此 CANN 自身的数值行为未知。",
    Evidence.TEST_KERNELS: "测试内核：不代表 CANN 或任何 NPU。",
    Evidence.CPU: "仅 CPU：原生 torch 的结果，不代表任何 NPU。",
    Evidence.CUDA: "仅 GPU：原生 torch 的结果，不代表任何 NPU。",
}
_CAVEATS = {
    Caveat.NO_RULES: Phrase(
        "There are no rules for CANN {}: its emulated kernels accept every dtype.",
        "没有 CANN {} 的规则：其模拟内核接受所有数据类型。",
    ),
    Caveat.OTHER_RULES: Phrase(
        "These columns were judged by different rules ({}): a difference may be npucompat's.",
        "各列的判定规则版本不同（{}），差异可能由 npucompat 造成。",
    ),
    Caveat.OTHER_CASES: Phrase(
        "{} cases have other inputs in some columns: a difference may be the suite's.",
        "有 {} 个用例在部分列中的输入不同，差异可能由测试集造成。",
    ),
    Caveat.OTHER_PROCESSORS: Phrase(
        "The hosts' processors differ ({}): so may what runs on the CPU.",
        "各主机的处理器不同（{}），在 CPU 上执行的部分可能因此有差异。",
    ),
    Caveat.SELECTION: Phrase("Only a selection of the suite is shown.", "只显示了测试集的一部分。"),
    Caveat.FILTERED: Phrase("Only what has {} is shown.", "只显示含有 {} 的部分。"),
    Caveat.OVERLAP: Phrase(
        "In {}, an in-place call on overlapping memory (an expanded tensor) raises no error: torch_npu leaves that "
        "check to CANN, which does not make it. This one cause affects {} operators, such as {}, and is not counted "
        "against them.",
        "在 {} 中，对内存重叠的张量（如 expand 的结果）做原地运算不会报错："
        "torch_npu 把该检查留给 CANN，而 CANN 并不检查。"
        "这一个原因涉及 {} 个算子（如 {}），不计入各算子的状态。",
    ),
    Caveat.RANK: Phrase(
        "In {}, a tensor with more than 8 dimensions is refused: that is CANN's limit. It affects {} operators, such "
        "as {}, and is not counted against them.",
        "在 {} 中，超过 8 维的张量会被拒绝：这是 CANN 的上限。它涉及 {} 个算子（如 {}），不计入各算子的状态。",
    ),
    Caveat.NOT_REPLAYED: Phrase(
        "{} calls of the workload could not be replayed: {}.", "工作负载中有 {} 次调用无法回放：{}。"
    ),
}
KINDS = {
    Kind.REGRESSION: "Regressions", Kind.UNJUDGED: "Not judged", Kind.ACCEPTED: "Accepted", Kind.FLAKY: "Flaky",
    Kind.NEW_AND_BROKEN: "New and broken", Kind.BEHAVIOUR: "Behaviour changes", Kind.STRIDES: "Changed strides",
    Kind.ERROR_GROWTH: "Error grew, within tolerance", Kind.ROUTE: "Changed routes", Kind.KERNELS: "Changed kernels",
    Kind.FIX: "Fixed",
}  # fmt: skip
_DOUBTS = {
    Reason.NOT_RUN: "The {} side is not-run: {}",
    Reason.INCOMPLETE: "The {} side is incomplete, with {} cases not run ({}): {}",
    Reason.OTHER_EVIDENCE: "The evidence is of different kinds: {} and {}.",
    Reason.OTHER_CHIP: "The sides ran on different chips, {} and {}. To compare chips, set `soc` to each.",
    Reason.OTHER_RULES: "The sides were judged by different rules ({} and {}). Measure the older one again.",
    Reason.DRY: (
        "This was a dry run, so CANN's own kernels were not measured. Use an NPU, or pass --device dry to accept that."
    ),
    Reason.NOTHING_WORKED: "No case works on the old side, so none could be seen to break.",
    Reason.NOT_THE_SUITE: "{} is the replay of a workload, not the suite. Pass that --workload to judge it.",
    Reason.NEVER_MEASURED: (
        "{} covers only a selection of what was asked. It never measured {}. Repeat its --op and --dtype to judge that."
    ),
    Reason.LACKS_USERS_ROWS: "{} was measured without these tests and operators of your matrix.toml: {}.",
    Reason.OTHER_DEVICE: "{} has {} evidence, but --device {} was asked for.",
}
_OPEN_CASES = {
    Cause.NOT_JUDGED: "One side or both have no verdict for {cases}: {names}.",
    Cause.NEVER_RAN: "On both sides, an error ended {cases} before anything was checked: {names}.",
    Cause.NOT_REPLAYED: "The replay left out {calls} of the workload: {names}.",
    Cause.NOT_COMPARED: "Only one side has {cases}, or the inputs differ: {names}.",
}
_MOST_NAMES = 8
_LIMITS_OF_EVIDENCE = {
    Evidence.DRY: " (dry run)",
    Evidence.TEST_KERNELS: " (test kernels)",
    Evidence.CPU: " (CPU only)",
    Evidence.CUDA: " (GPU only)",
}
_CAUSES = {
    Cause.BROKE: "{now}",
    Cause.BROKE_OTHERWISE: "{now} (was {was})",
    Cause.BROKE_ONCE: "flaky ({now})",
    Cause.BROKE_ON_OTHER_PROCESSOR: "{now}, on another processor",
    Cause.MORE_WRONG: "more wrong",
    Cause.GONE: "gone",
    Cause.ON_THE_CPU: "now on the CPU",
    Cause.NO_VERDICT: "{now} (was {was})",
    Cause.NOT_JUDGED: "No verdict, on one side or on both",
    Cause.NEVER_RAN: "Stops with an error on both sides, before anything is checked",
    Cause.NOT_REPLAYED: "Not replayed",
    Cause.NOT_COMPARED: "on one side only, or with other inputs",
    Cause.NOW_ACCEPTED: "torch no longer refuses this call",
    Cause.OTHER_REFERENCE: "torch's own float64 result differs",
    Cause.OTHER_DTYPE: "autocast gives the result another dtype",
    Cause.OTHER_STRIDES: "other strides, on which .view() depends",
    Cause.LARGER_ERROR: "larger error, within tolerance",
    Cause.OTHER_ROUTE: "{was} → {route}",
    Cause.OTHER_KERNELS: "other kernels",
    Cause.NEW: "new",
    Cause.FIXED: "was {was}",
}


def versions(column: Column) -> str:
    source = column.loaded or column.asked
    cann = source.cann and source.cann + (" (simulated)" if column.evidence == Evidence.DRY else "")
    named = {"torch": source.torch, "torch_npu": source.torch_npu, "CANN": cann}
    return ", ".join(f"{name} {version}" for name, version in named.items() if version)


def caveat_phrases(grid: Grid) -> list[Phrase]:
    return [
        *(Phrase(f"Evidence {one}: {EVIDENCE_MEANS[one]}.", _EVIDENCE_IN_CHINESE[one]) for one in grid.evidence),
        *(_CAVEATS[caveat].of(*facts) for caveat, facts in grid.caveats()),
    ]


def caveats(grid: Grid) -> list[str]:
    return [phrase.en for phrase in caveat_phrases(grid)]


def documented_states(grid: Grid) -> list[str]:
    """What `limited` and `documented` mean, if a cell may show them."""
    found = any(column.loaded and column.loaded.cann_rules for column in grid.columns)
    return [f"{SYMBOLS[one]} {one}: {phrases.STATE_MEANS[one].en}" for one in (LIMITED, DOCUMENTED) if found]


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def routes(taken: Mapping[Route, int]) -> str:
    """The usual one first."""
    (first, count), *rest = sorted(taken.items(), key=lambda item: -item[1])
    others = "".join(f", {route} in {own}" for route, own in rest)
    return f"{first} in {count} of {sum(taken.values())} cases{others}" if rest else str(first)


def problem(told: Problem) -> str:
    return f"{phrases.fault(told.fault).en}: {phrases.condition(told.condition)}"


def idle_notes(grid: Grid) -> Iterator[str]:
    for note in grid.idle_notes():
        yield f"npucompat: [[note]]: no operator is named {note.op!r}.{suggestion(note.op, grid.families)}\n"


def _failure(failure: Failure | Route | None) -> str:
    if failure is Check.NO_REFERENCE:
        return "no reference"
    return "raises" if failure in RAISES else f"fail: {failure}" if isinstance(failure, Check) else str(failure)


def _cause(change: Change) -> str:
    return _CAUSES[change.cause].format(now=_failure(change.failure), was=_failure(change.was), route=change.route)


def cause(finding: Finding) -> str:
    return _cause(finding.change) + " (documented, not measured)" * finding.pairs[0][1].documented


def topic(told: Topic) -> Phrase:
    went, came = told.kernels or ((), ())
    text = f"{', '.join(went)} → {', '.join(came)}" if went and came else _cause(told.change)
    text = text if bool(went) == bool(came) else f"no more {', '.join(went)}" if went else f"also {', '.join(came)}"
    return phrases.topic(told) or Phrase(text, text)


def detail(finding: Finding) -> str:
    """Of its first case."""
    old, new = finding.pairs[0]
    match finding.change.cause:
        case _ if finding.accepted_by:
            return for_publishing(finding.accepted_by.text)
        case Cause.MORE_WRONG if old.worst and new.worst:
            if has_larger_error(old.worst, new.worst):
                now = math.inf if new.worst.error >= INFINITE else new.worst.error
                return f"the error grew from {old.worst.error:g} to {now:g}"
            return f"{old.worst.wrong} wrong elements became {new.worst.wrong}"
        case Cause.LARGER_ERROR if new.worst:
            return f"{old.worst.ulps if old.worst else 0:g} ULP became {new.worst.ulps:g} ULP"
        case Cause.OTHER_DTYPE:
            return f"{old.autocast_dtype} → {new.autocast_dtype}"
        case Cause.OTHER_STRIDES:
            outputs = enumerate(zip_longest(old.strides, new.strides, fillvalue=()))
            place, pair = next(((place, pair) for place, pair in outputs if pair[0] != pair[1]), (0, ()))
            return f"output {place}: " * bool(place) + " → ".join(str(list(one) or "contiguous") for one in pair)
        case Cause.NOT_JUDGED | Cause.NOT_REPLAYED if old is not new:
            where, case = ("the old side", old) if has_verdict(new) else ("the new side", new)
            where = "both sides" if old.status is new.status else where
            return for_publishing(f"{case.status} on {where}: {case.detail}".removesuffix(": "))
        case Cause.ON_THE_CPU:
            return f"was {old.route}"
        case Cause.OTHER_ROUTE:
            return " ".join(new.kernels)
        case Cause.OTHER_KERNELS:
            moves = [f"-{name}" for name in old.kernels if name not in new.kernels]
            return " ".join([*moves, *(f"+{name}" for name in new.kernels if name not in old.kernels)])
        case Cause.NOW_ACCEPTED | Cause.OTHER_REFERENCE | Cause.NOT_COMPARED:
            return ""
    return for_publishing(old.detail if finding.change.kind is Kind.FIX else new.detail)


def _some_of(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")


def doubts(comparison: Comparison) -> list[str]:
    told = []
    for reason, facts in comparison.doubts:
        told.append(_DOUBTS[reason].format(*(_some_of(fact) if isinstance(fact, list) else fact for fact in facts)))
    open_findings = comparison.of_kind(Kind.UNJUDGED, Kind.FLAKY)
    for why in dict.fromkeys(finding.change.cause for finding in open_findings):
        alike = [finding for finding in open_findings if finding.change.cause is why]
        cases = [case for finding in alike for _, case in finding.pairs]
        names = _some_of(names_of(cases))
        first = detail(alike[0]) if why in OPEN else f"{alike[0].cases[0]}: {cause(alike[0])}"
        count = sum(case.calls for case in cases) if why is Cause.NOT_REPLAYED else len(cases)
        text = _OPEN_CASES.get(why, "There is no sure verdict for {cases}, of {names}.")
        text = text.format(cases=counted(count, "case"), calls=counted(count, "call"), names=names)
        told.append(f"{text} The first: {first}" if first else text)
    return [for_publishing(text) for text in told]


def no_regression(evidence: Evidence) -> str:
    """Only an NPU's evidence goes without a word on its limits."""
    return "no regression found" + _LIMITS_OF_EVIDENCE.get(evidence, "")
