"""Finds the combinations to which one could move from a given one."""

from msgspec.structs import asdict, replace

from npucompat.matrix import pairings
from npucompat.matrix.combinations import from_command_line
from npucompat.matrix.model import Combination, Matrix
from npucompat.matrix.published import Published


def _without_id(combination: Combination) -> Combination:
    return replace(combination, asked=replace(combination.asked, id=""))


class Successors:
    """A successor has the old combination's chip, Python and set-up, and the torch and CANN of its own pairing."""

    def __init__(self, old: Combination, matrix: Matrix) -> None:
        self.old, self.matrix = old, matrix
        self._defaults = {key: value for key, value in matrix.defaults.items() if key != "cann"}
        usual = from_command_line({"torch_npu": old.asked.torch_npu}, self._defaults)
        # Only what differs from [defaults] is spelt out, so that the ids are those of `check` and `matrix`.
        self._keys: dict[str, object] = {
            key: own
            for key in ("soc", "python")
            if (own := getattr(old.asked, key)) not in ("", getattr(usual.asked, key))
        }
        if matrix.with_id(old.id):
            switches = asdict(old.settings).items()
            self._keys |= {key: own for key, own in switches if own not in (None, getattr(usual.settings, key))}
            if old.packages != usual.packages:
                self._keys["packages"] = list(old.packages)
            if old.env != usual.env:
                self._keys["env"] = old.env
        # This is empty if each release gets a Python for which it has a wheel.
        self.python = old.asked.python if "python" in self._keys | self._defaults else ""

    def _of(self, release: str, published: Published) -> Combination:
        made = from_command_line({"torch_npu": release, **self._keys}, self._defaults, published)
        # Under the matrix's id, its stored result is found.
        return next((one for one in self.matrix.combinations if _without_id(one) == _without_id(made)), made)

    def name_of(self, combination: Combination) -> str:
        """Returns what stands for the combination on the command line. It is empty if nothing does."""
        release = combination.asked.torch_npu
        if combination == from_command_line({"torch_npu": release}, self.matrix.defaults):
            return release
        return combination.id if self.matrix.with_id(combination.id) == combination else ""

    def among(self, published: Published, betas: bool) -> dict[str, Combination]:
        """Maps each newer release to its combination, the newest first. One without a wheel ends as not-run."""
        floor = pairings.release_order(self.old.asked.torch_npu)
        newer = [one for one in published.releases(betas) if pairings.release_order(one) > floor]
        return {one: self._of(one, published) for one in reversed(newer) if self.python or published.has_wheel(one)}
