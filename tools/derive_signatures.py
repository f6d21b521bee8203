"""Lists the parameters of CANN's aclnn kernels, from the vendor's headers and manuals.

    python tools/derive_signatures.py GIT_DIR:BRANCH... > src/npucompat/emulator/library/signatures.txt

The first source that declares a kernel counts, so name the newest release first.
"""

import io
import re
import subprocess
import sys
import tarfile
from collections.abc import Iterator

_DECLARATION = re.compile(r"aclnnStatus\s+(acl\w+)GetWorkspaceSize\s*\(([^(){};]*)\)")
_LEFT_OUT = re.compile(r"(^|/)(experimental|examples|tests)/")
_KINDS = {
    "aclTensor*": "tensor", "aclTensorList*": "tensors", "aclScalar*": "scalar", "aclScalarList*": "scalars",
    "aclIntArray*": "ints", "aclFloatArray*": "floats", "aclBoolArray*": "bools", "char*": "text",
    "aclDataType": "dtype", "op::DataType": "dtype", "bool": "bool", "double": "double", "float": "float",
    "int64_t": "int64", "uint64_t": "int64", "size_t": "int64", "int": "int32", "int32_t": "int32", "uint32_t": "int32",
    "int8_t": "int8", "uint8_t": "int8",
}  # fmt: skip
# Kernels that torch_npu calls, and that are newer than the snapshots of CANN that were read.
# A source that declares one wins. Their parameters are those of op-plugin's calls; one without a kind is a tensor.
_ATTENTION = "scaleValue:double keepProb:double preTokens:int64 nextTokens:int64 headNum:int64 inputLayout:text"
_SEQUENCES = "prefix:ints actualSeqQLen:ints actualSeqKvLen:ints qStartIdx:ints kvStartIdx:ints"
_ROPE_CACHE = "kv gamma cos sin index kCacheRef ckvCacheRef kRopeScale ckvScale kRopeOffset ckvOffset"
_NEWER = {
    "aclnnAttentionUpdate": "lse:tensors localOut:tensors updateType:int64 out lseOut",
    "aclnnFlashAttentionScoreV4": (
        "query key value realShift dropMask paddingMask attenMask queryRope keyRope dScaleQ dScaleK dScaleV sink "
        f"{_SEQUENCES} {_ATTENTION} innerPrecise:int64 sparseMode:int64 outDtype:int64 pseType:int64 "
        "softmaxOutLayout:text seed:int64 offset:int64 softmaxMaxOut softmaxSumOut softmaxOutOut attentionOutOut"
    ),
    "aclnnFlashAttentionScoreGradV4": (
        "query keyIn value dy pseShift dropMask paddingMask attenMask softmaxMax softmaxSum softmaxIn attentionIn "
        f"sinkIn queryRope keyRope dScaleQ dScaleK dScaleV dScaleDy dScaleO {_SEQUENCES} {_ATTENTION} "
        "softmaxInLayout:text innerPrecise:int64 sparseMode:int64 pseType:int64 seed:int64 offset:int64 "
        "outDtype:int64 dqOut dkOut dvOut dqRopeOut dkRopeOut dpseOut dsinkOut"
    ),
    "aclnnFusedInferAttentionScoreV5": (
        "query key:tensors value:tensors pseShift attenMask actualSeqLengths:ints actualSeqLengthsKv:ints deqScale1 "
        "quantScale1 deqScale2 quantScale2 quantOffset2 antiquantScale antiquantOffset blockTable queryPaddingSize "
        "kvPaddingSize keyAntiquantScale keyAntiquantOffset valueAntiquantScale valueAntiquantOffset keySharedPrefix "
        "valueSharedPrefix actualSharedPrefixLen:ints queryRope keyRope keyRopeAntiquantScale dequantScaleQuery "
        "learnableSink qStartIdx:ints kvStartIdx:ints numHeads:int64 scaleValue:double preTokens:int64 "
        "nextTokens:int64 inputLayout:text numKeyValueHeads:int64 sparseMode:int64 innerPrecise:int64 blockSize:int64 "
        "antiquantMode:int64 softmaxLseFlag:bool keyAntiquantMode:int64 valueAntiquantMode:int64 queryQuantMode:int64 "
        "pseType:int64 attentionOut softmaxLse"
    ),
    "aclnnGatherPaKvCache": (
        "keyCache valueCache blockTables seqLens keyRef valueRef seqOffset cacheMode:text isSeqLensCumsum:bool"
    ),
    "aclnnKvRmsNormRopeCache": f"{_ROPE_CACHE} epsilon:double cacheMode:text isOutputKv:bool kRopeOut cKvOut",
    "aclnnKvRmsNormRopeCacheV2": f"{_ROPE_CACHE} v epsilon:double cacheMode:text isOutputKv:bool kRopeOut cKvOut",
    "aclnnMoeFinalizeRoutingV4": (
        "expandedX expandedRowIdx x1 x2 bias scales expertIdx x alpha1 alpha2 v dropPadMode:int64 zeroExpertRange:ints "
        "copyExpertRange:ints constantExpertRange:ints k:int64 out"
    ),
    "aclnnRopeWithSinCosCacheV2": (
        "positions queryIn keyIn cosSinCache mropeSection:ints headSize:int64 isNeoxStyle:bool cacheMode:int64 "
        "queryOut keyOut"
    ),
    "aclnnRotaryPositionEmbeddingV2": "x cos sin mode:int64 rotate out",
    "aclnnScatterPaKvCache": (
        "key keyCacheRef slotMapping value valueCacheRef compressLens compressSeqOffset seqLens cacheMode:text "
        "scatterMode:text strides:ints offsets:ints"
    ),
    "aclnnTopkV2": "self k:int64 dim:int64 largest:bool sorted:bool sortPolicy:int64 valuesOut indicesOut",
}


def _texts(source: str, ending: str) -> Iterator[str]:
    folder, _, branch = source.rpartition(":")
    git = ["git", "--git-dir", folder]
    names = subprocess.check_output([*git, "ls-tree", "-rz", "--name-only", branch], text=True).split("\0")
    wanted = [name for name in names if re.search(rf"/acl[^/]*\{ending}$", name) and not _LEFT_OUT.search(name)]
    if wanted:
        archive = subprocess.check_output([*git, "--literal-pathspecs", "archive", branch, *wanted])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            for member in files:
                if member.isfile() and (stream := files.extractfile(member)):
                    yield re.sub(r"(?s:/\*.*?\*/)|//.*", "", stream.read().decode(errors="replace"))


def _parameters(declared: str) -> list[str] | None:
    """Returns the parameters before the workspace, or None if the emulator does not know the type of one."""
    found = []
    for parameter in declared.split(",")[:-2]:
        match = re.fullmatch(r"(.*?)(\w+)(\[\])?", re.sub(r"\bconst\b|\[\[\w+\]\]", "", parameter).strip(), re.DOTALL)
        if not match or not (kind := _KINDS.get("".join(match[1].split()) + "*" * bool(match[3]))):
            return None
        found.append(f"{match[2]}:{kind}")
    return found


def main() -> None:
    signatures: dict[str, list[str]] = {}
    # Some kernels have their header generated at build time, and are declared only in their source or their manual.
    for ending in (".h", ".cpp", ".md"):
        for text in (text for source in sys.argv[1:] for text in _texts(source, ending)):
            for name, declared in _DECLARATION.findall(text):
                if parameters := _parameters(declared):
                    signatures.setdefault(name, parameters)
    for name, declared in _NEWER.items():
        signatures.setdefault(name, [word if ":" in word else f"{word}:tensor" for word in declared.split()])
    for name in sorted(signatures):
        print(name, *signatures[name])


if __name__ == "__main__":
    main()
