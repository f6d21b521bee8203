"""A launch is one piece of work that torch_npu gives to the device. It is a value, so it can be kept and run again."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from msgspec import Struct

from npucompat.emulator.memory import Tensor


class Launch(Struct, frozen=True):
    # This names the kernel, the legacy operator or the C function.
    name: str


class Narrowing(Struct, frozen=True):
    """The kernel casts its input with this index to a dtype that loses values."""

    index: int
    dtype: str
    # This says so, and names the release whose source has it.
    text: str


class KernelLaunch(Launch, frozen=True):
    """An aclnn kernel or a legacy operator. An argument is a `Tensor`, a `Scalar`, a plain value or a tuple of them."""

    inputs: tuple[Any, ...] = ()
    # The inputs that the kernel also writes to follow its proper outputs.
    outputs: tuple[Any, ...] = ()
    attributes: Mapping[str, Any] = MappingProxyType({})
    # This tells why the nearest release of CANN refuses the call, if the constraints of this one are unknown.
    doubt: str = ""
    # These are copies of the inputs that were constants on the host. The inputs point to them.
    host_data: tuple[object, ...] = ()
    narrowings: tuple[Narrowing, ...] = ()

    @property
    def is_legacy(self) -> bool:
        return not self.name.startswith("acl")

    @property
    def plain_name(self) -> str:
        """A kernel and its in-place form share this name."""
        return self.name.removeprefix("aclnn").removeprefix("Inplace")

    @property
    def out(self) -> Tensor:
        first: Tensor = self.outputs[0]
        return first


class Copy(Launch, frozen=True):
    """A copy of bytes."""

    source: int
    target: int
    size: int
    to_host: bool = False
    to_card: bool = False


class Memset(Launch, frozen=True):
    target: int
    value: int
    size: int


class Part(Struct, frozen=True):
    """The elements that a rank sends to one peer, or gets from it."""

    peer: int
    address: int
    count: int
    dtype: str
    item_size: int

    @property
    def size(self) -> int:
        return self.count * self.item_size

    @property
    def span(self) -> range:
        return range(self.address, self.address + self.size)

    @property
    def amount(self) -> str:
        return f"{self.count} {self.dtype}"


class Collective(Launch, frozen=True):
    """A call of HCCL, which may also be a send or a receive. No executor may drop it, since the peers wait for it."""

    communicator: int
    stream: int
    # Messages show the call like this. The peers' calls must have the same terms.
    call: str
    terms: str
    sends: tuple[Part, ...]
    receives: tuple[Part, ...]
    # If there is one, each rank has one part in each direction, and all received parts are reduced into one.
    reduction: str = ""
    # Without data, the call is still matched with the peers' calls.
    moves_data: bool = True


class Wait(Launch, frozen=True):
    """The host waits for a card, a stream or an event."""


class NotComputed(Launch, frozen=True):
    """This only tells the watchers that --shapes-only has skipped the kernel that they saw last."""


class ShapeRead(Launch, frozen=True):
    """The host reads a shape that only a kernel knew, as after `nonzero`."""
