"""The transforms to and from Hermitian signals in several dimensions, and the inverse of `stft`."""

from npucompat.suite.declare import BACKWARD, COMPLEX, OUT, POSITIVE, Domain, Operator, call, t
from npucompat.suite.operators.rare import SINGLE, rare

# A real signal has no imaginary part at frequency 0 and at the Nyquist frequency; libraries differ if given one.
_REAL_VALUES = Domain("quarters", 0, 2)
_FRAMES = t(9, 7, of=_REAL_VALUES)


def _transform(name: str, dtypes: tuple[str, ...]) -> Operator:
    signal = t(2, 5, 6, of=_REAL_VALUES)
    others = call(signal, s=(4, 8), dim=(0, 2), norm="ortho"), call(signal, norm="forward")
    return rare(f"fft.{name}", call(signal), *others, dtypes=dtypes, variants=OUT | BACKWARD, needs_elements=True)


OPERATORS = [
    *(_transform(name, SINGLE + COMPLEX) for name in ("irfft2", "irfftn", "hfft2", "hfftn")),
    *(_transform(name, SINGLE) for name in ("ihfft2", "ihfftn")),
    rare(
        "istft",
        call(_FRAMES, 16),
        call(_FRAMES, 16, 5, 12, t(12, of=POSITIVE, dtype="float32"), normalized=True, length=20),
        call(t(16, 7), 16, center=False, onesided=False, return_complex=True),
        dtypes=COMPLEX,
        needs_elements=True,
    ),
]
