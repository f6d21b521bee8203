"""Fourier transforms."""

from typing import Any

import numpy as np

from npucompat.suite.declare import (
    BACKWARD,
    EVERY_DIM,
    FLOATS,
    OUT,
    POSITIVE,
    SINGLE_AND_DOUBLE,
    Array,
    Domain,
    Operator,
    call,
    exact,
    t,
)

_REAL_INPUT = SINGLE_AND_DOUBLE
_ANY_INPUT = (*SINGLE_AND_DOUBLE, "complex64")


def _transform(name: str, dtypes: tuple[str, ...]) -> Operator:
    function = getattr(np.fft, name)
    # A real signal has no imaginary part at frequency 0 and at the Nyquist frequency; libraries differ if given one.
    signal = {"of": Domain("quarters", 0, 2)} if name.startswith(("irfft", "hfft")) else {}
    if name[-1] in "2n":
        samples = [call(t("B", "H", 6, **signal)), call(t(2, 5, 6, **signal), s=(4, 8), dim=(1, 2), norm="ortho")]
    else:
        samples = [
            call(t("B", 16, **signal)),
            call(t(3, 35, **signal), n=24, norm="ortho"),
            call(t(2, 1031, **signal), norm="forward"),
            call(t(3, 4, 5, **signal), dim=EVERY_DIM),
        ]

    def formula(x: Array, dim: Any = None, **settings: Any) -> Any:
        return function(x, **settings, **({} if dim is None else {"axes" if name[-1] in "2n" else "axis": dim}))

    return Operator(
        f"fft.{name}",
        samples,
        formula,
        dtypes,
        OUT | BACKWARD,
        # Whether a NaN with the weight 0 reaches a real result is not defined.
        edges=("tiny", "large", "large-mean") if signal else ("tiny", "large", "large-mean", "nan"),
        needs_elements=True,
        batched=name[-1] != "n",
    )


def _shift(name: str) -> Operator:
    samples = [call(t("N", "M")), call(t(3, 4, 5), dim=EVERY_DIM)]
    return exact(
        f"fft.{name}",
        samples,
        lambda x, dim=None: getattr(np.fft, name)(x, dim),
        dtypes=(*FLOATS, "int32", "complex64"),
    )


OPERATORS = [
    *(_transform(name, _ANY_INPUT) for name in ("fft", "ifft", "fft2", "ifft2", "fftn", "ifftn", "irfft", "hfft")),
    *(_transform(name, _REAL_INPUT) for name in ("rfft", "rfft2", "rfftn", "ihfft")),
    _shift("fftshift"),
    _shift("ifftshift"),
    Operator(
        "stft",
        [
            call(t("B", 100), 16, window=t(16, of=POSITIVE), return_complex=True),
            call(t(100), 16, 5, center=False, normalized=True, return_complex=True),
        ],
        dtypes=_REAL_INPUT,
        variants=BACKWARD,
        edges=("tiny", "large", "large-mean", "nan"),
        needs_elements=True,
    ),
]
