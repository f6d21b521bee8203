"""Applies the derived constraints on one kernel's shapes and scalars.

Each is a Python expression of the kernel's parameters, and refuses a call for which it is true.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

Shape = tuple[int, ...]


def _broadcast(first: Shape, second: Shape) -> Shape | None:
    if first == second:
        return first
    extra = len(first) - len(second)
    pairs = list(zip((1,) * -extra + first, (1,) * extra + second, strict=True))
    return None if any(a != b and 1 not in (a, b) for a, b in pairs) else tuple(b if a == 1 else a for a, b in pairs)


_FUNCTIONS = {"__builtins__": {}, "len": len, "max": max, "min": min, "prod": math.prod, "broadcast": _broadcast}


def _described(name: str, argument: Any) -> str:
    if hasattr(argument, "shape"):
        return f"{name}.shape is {list(argument.shape)}"
    if type(argument) is tuple:
        return f"{name} is {[list(item.shape) if hasattr(item, 'shape') else item for item in argument[:8]]}"
    return f"{name} is {getattr(argument, 'value', argument)}"


class SizeConstraints:
    def __init__(self, parameters: Sequence[str], conditions: Sequence[str]) -> None:
        self._parameters = parameters
        self._tests = {text: eval(f"lambda {', '.join(parameters)}: {text}", _FUNCTIONS) for text in conditions}

    def refusal(self, arguments: Sequence[Any]) -> str:
        if len(arguments) != len(self._parameters):
            return ""
        for condition, holds in self._tests.items():
            try:
                if holds(*arguments):
                    return self._sentence(condition, arguments)
            except (AttributeError, IndexError, TypeError, ZeroDivisionError):
                # The condition is about an argument or a dimension that this call does not have.
                continue
        return ""

    def _sentence(self, condition: str, arguments: Sequence[Any]) -> str:
        used = re.findall(r"(?<![.\w])\w+", condition)
        given = (_described(name, one) for name, one in zip(self._parameters, arguments, strict=True) if name in used)
        return f"{', '.join(given)}; it refuses a call with {condition}"
