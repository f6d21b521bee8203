"""Finds the arguments that a kernel casts to a narrower dtype, in every call that it accepts."""

from collections.abc import Iterator, Sequence

from .evaluation import calls
from .evaluation.calls import CHIP, DTYPE, END, FILLED, STATES, WATCHED, Call
from .evaluation.diagrams import Value, both, choice, combine, either, fixed, for_some, select, where
from .evaluation.memory import Memory
from .evaluation.vague import POSITIVE, UNKNOWN
from .evaluation.values import Argument, Copied
from .parsing.program import Variable

# Each pair is a dtype and a less precise one. Kernels cast integers too, but only indices, or as torch itself does.
_CASTS = (("f64", "f32"), ("c128", "c64"))
_KEEP_VALUES = ("Contiguous", "Reshape", "Transpose", "ReFormat", "UnsqueezeNd", "SqueezeNd")


def _copied(value: Value) -> Value:
    return Copied(value.position) if isinstance(value, Argument | Copied) else POSITIVE


def _is_true(value: Value) -> bool:
    return value is True


class Narrowing(Call):
    """The variable WATCHED chooses a cast, or with state 0 none. A path that makes that cast counts as failed."""

    def __init__(self, parameters: Sequence[Variable]) -> None:
        super().__init__(parameters)
        tensors = [position for position, kind in enumerate(self.types) if kind == "aclTensor"]
        self._watched = [(position, *cast) for position in tensors for cast in _CASTS]

    def run_operator(self, name: str, arguments: Sequence[Value], memory: Memory) -> Value:
        """Operators are taken to succeed, since only the paths of a call that works matter here."""
        if name in _KEEP_VALUES and arguments:
            return combine(_copied, arguments[0])
        if name == "Cast" and len(arguments) == 3:
            source = combine(_copied, arguments[0])
            matches = [
                both(where(source, Copied(position)), where(arguments[1], calls.dtype_number(narrow)))
                for position, _, narrow in self._watched
            ]
            is_made: Value = False
            for state, match in enumerate(matches, 1):
                if match:
                    is_made = either(
                        is_made, both(choice(WATCHED, [n == state for n in range(len(matches) + 1)]), match)
                    )
            memory.write(memory.has_cast, select(is_made, True, memory.read(memory.has_cast)))
        return POSITIVE if name in ("Cast", "ViewCopy") else UNKNOWN

    def status(self, returned: Value, memory: Memory) -> Value:
        return select(combine(_is_true, memory.read(memory.has_cast)), POSITIVE, returned)

    def _lines(self, accepted: Value) -> Iterator[str]:
        def takes(state: int, position: int, dtype: str) -> bool:
            given = choice(DTYPE + position, [one == dtype for one in STATES])
            return bool(for_some(both(fixed(accepted, WATCHED, state), given), range(END)))

        for state, (position, wide, narrow) in enumerate(self._watched, 1):
            if takes(0, position, wide) and not takes(state, position, wide):
                yield f"narrows {self.names[position]} {wide} {narrow}"

    def lines_by_chip(self, accepted: Value) -> dict[str, list[str]]:
        return {
            chip: list(self._lines(fixed(fixed(accepted, CHIP, number), FILLED, 1)))
            for number, chip in enumerate(calls.CHIPS)
        }
