"""Stops inductor by name on a graph for the card. It would fail while it looks for a compiler, and blame another."""

import sys
from typing import Any, NoReturn

from npucompat.model.job import Incident, IncidentKind

_DETAIL = "torch.compile's back end inductor is not emulated (inductor's kernels)"


def inductor(*_: object, **__: object) -> NoReturn:
    """torch.compile's error has the name of this function."""
    Incident(IncidentKind.NOT_EMULATED, "", _DETAIL, ()).note()
    raise RuntimeError(f"npucompat: {_DETAIL}. This needs an NPU. A dry run has aot_eager, npugraphs and npugraph_ex.")


def _is_for_the_card(module: Any) -> bool:
    values = (node.meta.get("example_value") for node in module.graph.nodes)
    return any(str(getattr(value, "device", "")).startswith("npu") for value in values)


def stop_on_the_card() -> None:
    """torch_npu patches inductor's own entry points, some of them late. So this takes dynamo's call of any back end."""
    output_graph = sys.modules["torch._dynamo.output_graph"].OutputGraph
    call = output_graph.call_user_compiler

    def call_user_compiler(self: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(self.compiler_fn, "__name__", "") == "inductor" and _is_for_the_card(module):
            self.compiler_fn = inductor
        return call(self, module, *args, **kwargs)

    output_graph.call_user_compiler = call_user_compiler
