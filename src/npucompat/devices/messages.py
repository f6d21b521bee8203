"""Reads the error texts of torch, torch_npu and CANN."""

import functools
import re

from packaging.version import Version

from npucompat.model.facts import Status
from npucompat.model.privacy import Redactor

# The codes of CANN's opbase for a dtype, a format or an operator that it has no kernel for.
_REFUSED_BY_CANN = re.compile(
    r"dtype support list|\(documented in CANN |not in libopapi\.so|ha(?:s|ve) incorrect (?:dtype|format)"
    r"|\b(?:561003|EZ00(?:0[67]|1[789]|2[01]|35)|EZ0501|EZ10(?:06|13)|EZ300[23]|E7000[234]|EI0003)\b"
    # This error's code, EZ1009, also has other causes.
    r"|SoC version\s+\S+\s+verification failed"
)
_UNSUPPORTED = re.compile(
    r"not implemented for|ERR\d\d007|must be (?:float or )?half|Could not run '|CPU fallback is disabled"
    r"|not (?:\w+ ){0,2}support|n't support|unsupport|only support|only .{0,80} (?:is|are) supported",
    re.IGNORECASE,
)
# After either of these, nothing is learnt about the operator.
_OUT_OF_MEMORY = re.compile(r"(?:NPU|CUDA) out of memory|\b207001\b")
# What is missing is CANN's operator package, a variable that leads to it, or a Python package of its compiler.
_PART_MISSING = re.compile(r"\b(?:561107|561112|EZ1002|EC0010)\b|AclSetCompileopt.*\b500001\b", re.DOTALL)
_FAILED_CALL = re.compile(r"function error|call acl|error code|Inner error|ERR\d\d100|CUDA|CUBLAS|cuDNN|cuFFT")
_BAD_ARGUMENT = re.compile(r"\b(?:16100[12]|EZ1001|EZ00[0-2]\d)\b")
# After these, torch_npu drops operators silently or the device repeats the error.
_STICKY = re.compile(
    r"Inner error is reported as above|(?:code is|error code|result)[ :=]*507\d{3}\b|CUDA error|device-side assert"
)
# The time and process id in torch_npu's trailer would make equal errors differ.
_TRAILER = re.compile(r"\[ERROR\] [\d:-]+ \(PID:[^)]*\)")
_NOISE = re.compile(r"\[PID: ?\d+\]|\d{4}-\d\d-\d\d-[\d:.]+|0x[0-9a-f]{8,}")
_NO_SUCH_PARAMETER = re.compile(
    r"Unknown keyword argument '|expected at most \d+ argument\(s\)|\) Expected a value of type '"
)
# torch words it in the second way for a function with several overloads.
_NO_OUT = re.compile(r"unexpected keyword argument 'out'|invalid combination of arguments - got \(.*\bout=")
# These are the loader's words for a function or a library of CANN that it does not find.
_CANN_SYMBOL = re.compile(
    r"undefined symbol: ((?:acl|Acl|Msprof|Hccl|Hcom|Nnopbase|rt[A-Z]|_Z\w{0,5}?(?:2ge|4gert|2op|2fe|4hccl|3Adx))\w+)"
    r"|(lib(?:acl|ascend|hccl|ge_|graph|runtime|msprof|nnop|opapi)\w*\.so): cannot open"
)
_TORCH_SYMBOL = re.compile(r"torch_npu\S*: undefined symbol: (_Z\w{0,8}?(?:2at|3c10|4c10d|5torch)\w+)")
# Each of these shows that a call was refused only because of a graph capture. It stands with the reason in plain words.
_NOT_CAPTURED = {
    r"Cannot run aclop operators during NPU graph capture\. Current working aclop is (\w+)": (
        r"it runs the legacy operator \1, which cannot be captured"
    ),
    r"(?:code is|error code|result)[ :=]*1070(?:27|30|41)\b|not permitted when stream is capturing": (
        "it makes the host wait for the card, which a capture forbids"
    ),
    r"Graph capture: (.*?) \(error \d+ in": r"\1",
    r"(?:code is|error code|result)[ :=]*(10702[4-9]|10703[1-468]|507903)\b": r"CANN refuses it with error \1",
    r"CAPTURE_STATUS_ACTIVE INTERNAL ASSERT": "the capture did not begin, as on a chip that has no graphs",
    r"does not support graph capture": "CANN refuses it",
    r"during (?:NPU|CUDA) graph capture|during stream capture|generator not in capture mode|during capturing stage": (
        "torch refuses it during a capture"
    ),
}
_OF_THE_CPU = re.compile(r"not implemented|\bMKL\b|primitive|DefaultCPUAllocator|\(CPU\)|(?:on|for|the) '?CPU")
_LONGEST = 400
# The redactor must see a text before the text is cut, or half of a secret would stay. Most texts repeat.
_redactor = functools.cache(lambda: functools.lru_cache(2**10)(Redactor()))


def damages_process(error: BaseException) -> bool:
    return bool(_STICKY.search(str(error))) or misses_a_part(error)


def misses_a_part(error: BaseException) -> bool:
    return bool(_PART_MISSING.search(str(error)))


def may_be_transient(error: BaseException | None) -> bool:
    """Tells whether the device itself failed. A check of the arguments gives the same error every time."""
    text = str(error)
    return bool(_STICKY.search(text) or (_FAILED_CALL.search(text) and not _BAD_ARGUMENT.search(text)))


def is_internal_assert(error: BaseException) -> bool:
    return "INTERNAL ASSERT" in str(error)


def lacks_dtype(error: BaseException | None) -> bool:
    return "not implemented for" in str(error)


def is_a_limit_of_the_cpu(error: BaseException | None) -> bool:
    """Tells whether the CPU has merely not implemented a call, which says nothing of whether the call is valid."""
    is_of_a_library = bool(_OF_THE_CPU.search(str(error)))
    return error is None or isinstance(error, NotImplementedError) or is_of_a_library or is_internal_assert(error)


def lacks_a_parameter(error: BaseException) -> bool:
    return bool(_NO_SUCH_PARAMETER.search(str(error)))


def lacks_out(error: BaseException) -> bool:
    return isinstance(error, TypeError) and bool(_NO_OUT.search(str(error)))


def why_not_captured(error: BaseException) -> str:
    """Returns why a graph capture has failed, or nothing for any other error."""
    matches = ((re.search(sign, str(error)), reason) for sign, reason in _NOT_CAPTURED.items())
    return next((match.expand(reason) for match, reason in matches if match), "")


def status_of(error: BaseException) -> Status:
    text = str(error)
    if _OUT_OF_MEMORY.search(text) or misses_a_part(error):
        return Status.NOT_RUN
    # With TASK_QUEUE_ENABLE=2, even CANN's refusals come out of the queue.
    if _REFUSED_BY_CANN.search(text):
        return Status.UNSUPPORTED
    if is_internal_assert(error) or _STICKY.search(text):
        return Status.ERROR
    return Status.UNSUPPORTED if _UNSUPPORTED.search(text) else Status.ERROR


def why_not_loaded(message: str, torch_npu: str, torch: str, on_emulator: bool) -> str:
    """Tells why torch_npu's libraries do not load, unless the user's set-up may be at fault."""
    if on_emulator and (lacking := _CANN_SYMBOL.search(message)):
        return (
            f"npucompat's emulator lacks {lacking[1] or lacking[2]}, which torch_npu {torch_npu} takes from CANN. "
            "The gap is npucompat's, and says nothing against this combination."
        )
    own = Version(torch_npu)
    if own.is_prerelease and own.base_version == Version(torch).public and (lacking := _TORCH_SYMBOL.search(message)):
        return (
            f"The preview torch_npu {torch_npu} does not load on the torch that it asks for: it was built against one "
            f"with {lacking[1]}, which the released torch {torch} lacks. Take a later torch_npu."
        )
    return ""


def first_lines(error: BaseException, named: bool = True) -> str:
    text = " ".join(_NOISE.sub("", _redactor()(_TRAILER.sub("", str(error)[: 20 * _LONGEST]))).split())
    text = f"{type(error).__name__}: {text}" if named else text
    return text if len(text) <= _LONGEST else text[: _LONGEST - 3] + "..."
