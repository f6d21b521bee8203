"""Finds the stack's error codes in a text, as numbers, names or wordings, and knows what they mean."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from npucompat.doctor import table

# The patterns are ASCII so that a Chinese character ends a word.
NUMBER = re.compile(r"[1-5](?<![\w/#].)(?<!\d[.,:].)[046][0-8]\d{3}(?![\w/]|\.\d)", re.ASCII)
_NAME = re.compile(r"\b(?:E[A-Z\d]\d{4}|ERR\d{5})\b", re.ASCII)
_CONSTANT = re.compile(r"\bACL(?:NN)?_ERR\w+", re.ASCII)
_FAILURE = r"error|fail(?:s|ed|ure)?|crash(?:es|ed)?|exception|\bfault|报错|错误|失败|异常|崩溃"
# A label precedes a code, as in "error code is 507035", "aclnnStatus=561002", "errno[161002]" and "错误码为507035".
_LABEL = re.compile(
    rf"(?:{_FAILURE}|code|result|errno|\berr|ret|status|return(?:s|ed)?|ACL(?:NN)?_ERR\w+|返回)"
    r"""(?:[ :=,\[(`'"*]|is|no\.?|with|码|值|为|是){0,12}$""",
    re.ASCII | re.IGNORECASE,
)
_COUNTER = re.compile(
    r"(?:id|step|iter\w*|line|size|tokens?|process|samples?|got|of|than)\W{0,3}$|[\d\]], ?$", re.ASCII | re.IGNORECASE
)
_FAILED = re.compile(_FAILURE, re.ASCII | re.IGNORECASE)
_ASCEND = re.compile(r"(?i)(?<![a-z])(?:npu|acl|cann\b|ascend|hccl|[39]10[a-z]|ai ?[cv])|昇腾|算子", re.ASCII)
_NEAR = 120
_TABLE = msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes())


@functools.cache
def _known() -> dict[str, str]:
    """Maps each known code to its meaning, or else to the cause that its sign always gives."""
    causes = {code: sign.cause for _, sign in table.signs() if not sign.unless for code in sign.codes.split()}
    return {**causes, **_TABLE["meanings"]}


def _is_code(number: re.Match[str]) -> bool:
    """Six digits are also a step, a size or a process, so the words around them decide."""
    text, is_known = number.string, number[0] in _known()
    if not is_known and not re.match("[1-5][06][0178]", number[0]):
        return False
    before = text[max(number.start() - _NEAR, 0) : number.start()].rpartition("\n")[2]
    after = text[number.end() : number.end() + _NEAR].partition("\n")[0]
    if _LABEL.search(before):
        return is_known or bool(_FAILED.search(before))
    if not is_known or number[0].endswith("00") or _COUNTER.search(before):
        return False
    around = f"{before} {after}"
    return not around.strip() or bool(_FAILED.search(around) and _ASCEND.search(around))


def candidates(text: str) -> Iterator[re.Match[str]]:
    """Yields the numbers that may turn out to be codes, once a line has lost its prefixes."""
    return (number for number in NUMBER.finditer(text) if number[0] in _known() or _is_code(number))


def printed(text: str) -> Iterator[re.Match[str]]:
    yield from filter(_is_code, NUMBER.finditer(text))
    yield from _NAME.finditer(text)


def found(text: str) -> dict[str, int]:
    """Returns each code that a text gives as a number or in words, and where it first ends."""
    ends: dict[str, int] = {}
    for match in printed(text):
        ends.setdefault(match[0], match.end())
    words = _CONSTANT.sub(lambda name: name[0].replace("_", " "), text).replace("\n", " ").lower()
    for code, wordings in _TABLE["wordings"].items():
        for wording in wordings:
            if wording in words and (said := re.search(rf"(?<![a-z]){re.escape(wording)}", words)):
                ends.setdefault(code, said.end())
    return ends


def meanings(text: str) -> Iterator[tuple[str, str]]:
    """Yields the codes in an error, each with what it stands for."""
    for code in (match[0] for match in printed(text)):
        if code.startswith("ERR"):
            yield code, _TABLE["torch_npu"].get(code[-3:], "")
        else:
            yield code, _known().get(code, "an internal error of CANN" if code.endswith("9999") else "")
    for code in re.findall(r"HCCL function error.{0,300}error code is (\d\d?)\b", text, re.ASCII):
        yield f"HCCL {code}", _TABLE["hccl"].get(code, "an error of HCCL")


def is_wrapper(line: str) -> bool:
    """Returns whether an error only says that there was another."""
    return any(re.search(pattern, line) for pattern in _TABLE["wrappers"])
