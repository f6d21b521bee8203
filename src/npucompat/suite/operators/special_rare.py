"""The rarer functions of torch.special: Bessel functions and orthogonal polynomials."""

from typing import Any

from npucompat.suite.declare import BACKWARD, INPLACE, OUT, POSITIVE, Domain, Operator, Sample, between, call, t
from npucompat.suite.operators.rare import rare

_OF_POSITIVE_NUMBERS = (
    "airy_ai", "bessel_y0", "bessel_y1", "modified_bessel_i0", "modified_bessel_i1", "modified_bessel_k1",
    "scaled_modified_bessel_k0", "scaled_modified_bessel_k1", "spherical_bessel_j0",
)  # fmt: skip
_POLYNOMIALS = (
    *(f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"),
    "hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p",
)  # fmt: skip
_POINTS, _DEGREES = t(4, 5, of=between(0.05, 0.95)), t(4, 5, of=Domain("whole", 0, 6), fixed=True)


def _special(name: str, *samples: Sample, variants: Any = OUT) -> Operator:
    return rare(name, *samples, variants=variants, slack=1.0, elementwise=True)


OPERATORS = [
    *(_special(f"special.{name}", call(t(4, 5, of=POSITIVE))) for name in _OF_POSITIVE_NUMBERS),
    *(
        _special(f"special.{name}", call(_POINTS, _DEGREES), call(_POINTS, 3), call(0.375, _DEGREES))
        for name in _POLYNOMIALS
    ),
    _special("mvlgamma", call(t(4, 5, of=between(1.5, 5)), 3), variants=OUT | INPLACE | BACKWARD),
]
