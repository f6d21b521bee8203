"""The words for what a range of releases became."""

from npucompat.matrix.model import Expansion
from npucompat.report.phrases import Phrase

_MANY = Phrase('torch_npu = "{}" stands for {} releases', 'torch_npu = "{}" 对应 {} 个版本')
_ONE = Phrase('torch_npu = "{}" stands for {} release', _MANY.zh)
_REMEMBERED = Phrase(
    "{} (by the list remembered from {}: the index did not answer)", "{}（索引无响应，依据 {} 保存的列表）"
)


def heading(found: Expansion) -> Phrase:
    told = (_ONE if len(found.releases) == 1 else _MANY).of(found.range, len(found.releases))
    return _REMEMBERED.of(told, found.remembered_on) if found.remembered_on else told


def sentence(found: Expansion) -> str:
    return f"{heading(found).en}: {', '.join(found.releases)}."
