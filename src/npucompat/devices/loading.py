"""Tells why torch_npu's libraries do not load, where the usual advice for the loader's message would be wrong."""

import re

from packaging.version import Version

# The loader's words for a function or a library of CANN that it does not find.
_OF_CANN = re.compile(
    r"undefined symbol: ((?:acl|Acl|Msprof|Hccl|Hcom|Nnopbase|rt[A-Z]|_Z\w{0,5}?(?:2ge|4gert|2op|2fe|4hccl|3Adx))\w+)"
    r"|(lib(?:acl|ascend|hccl|ge_|graph|runtime|msprof|nnop|opapi)\w*\.so): cannot open"
)
_OF_TORCH = re.compile(r"torch_npu\S*: undefined symbol: (_Z\w{0,8}?(?:2at|3c10|4c10d|5torch)\w+)")


def why_not_loaded(message: str, torch_npu: str, torch: str, on_emulator: bool) -> str:
    """Returns the reason, or nothing if the user's set-up may be at fault."""
    if on_emulator and (lacking := _OF_CANN.search(message)):
        return (
            f"npucompat's emulator lacks {lacking[1] or lacking[2]}, which torch_npu {torch_npu} takes from CANN. "
            "The gap is npucompat's, and says nothing against this combination."
        )
    own = Version(torch_npu)
    if own.is_prerelease and own.base_version == Version(torch).public and (lacking := _OF_TORCH.search(message)):
        return (
            f"The preview torch_npu {torch_npu} does not load on the torch that it asks for: it was built against one "
            f"with {lacking[1]}, which the released torch {torch} lacks. Take a later torch_npu."
        )
    return ""
