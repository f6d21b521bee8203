"""Each Python that a test starts begins here, and so saves about a second if it imports torch.

The garbage collector would search torch's objects again and again during the import, and once more at the exit. So it
is told to leave them alone. It treats whatever the program makes after the import as usual.
"""

import gc
import sys

_LARGE = ("torch", "torch_npu", "torch._dynamo")


def _spare_large_imports(phase, _):
    specs = (getattr(sys.modules.get(name), "__spec__", None) for name in _LARGE)
    if phase == "start" and any(getattr(spec, "_initializing", False) for spec in specs):
        gc.freeze()


gc.callbacks.append(_spare_large_imports)
