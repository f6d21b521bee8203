"""Factories that take their dtype and device from a tensor, and the windows of torch.signal."""

from typing import Any

from npucompat.suite.declare import DEVICE, NONE, Dtype, Operator, Sample, Scalar, call, t
from npucompat.suite.operators.rare import moving, rare

_HERE: dict[str, Any] = {"dtype": Dtype(), "device": DEVICE}
_ELSEWISE: dict[str, Any] = {"dtype": Dtype("int32"), "device": DEVICE}
_WINDOW_SETTINGS: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("bartlett", "blackman", "cosine", "hamming", "hann", "nuttall")},
    "exponential": {"center": 3.0, "tau": 2.5},
    "gaussian": {"std": 2.5},
    "general_hamming": {"alpha": 0.75},
    "kaiser": {"beta": 4.5},
}


def _new(name: str, *args: Any, **options: Any) -> Operator:
    return moving(name, call(t(3), (4, 5), *args), call(t(3), (2, 17), *args, **_ELSEWISE), variants=NONE, **options)


def _any_values(*arguments: Any, **keywords: Any) -> str:
    return ""


def _window(name: str, *samples: Sample) -> Operator:
    return rare(name, *samples, variants=NONE, slack=1.0)


OPERATORS = [
    _new("new_zeros"),
    _new("new_ones"),
    _new("new_full", Scalar(3.0)),
    _new("new_empty", verify=_any_values),
    _new("new_empty_strided", (1, 4), verify=_any_values),
    moving("empty_permuted", call((2, 3, 4), (2, 0, 1), **_HERE), variants=NONE, verify=_any_values),
    moving("scalar_tensor", call(Scalar(3.0), **_HERE), variants=NONE),
    # torch cuts the ends to whole numbers first.
    rare(
        "linspace.integer",
        call(-3, 9, 5, **_HERE),
        call(4.75, -4, 9, **_HERE),
        path="torch.linspace",
        dtypes=("int64", "int32"),
        variants=NONE,
    ),
    _window("kaiser_window", call(16, **_HERE), call(17, False, **_HERE), call(16, True, 4.5, **_HERE)),
    _window("signal.windows.general_cosine", *(call(16, a=(0.5, 0.3, 0.2), sym=sym, **_HERE) for sym in (True, False))),
    *(
        _window(f"signal.windows.{name}", call(16, **_HERE), call(17, sym=False, **settings, **_HERE))
        for name, settings in _WINDOW_SETTINGS.items()
    ),
]
