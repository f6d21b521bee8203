"""A launch is one piece of work that torch_npu gives to the device. It is a value, so it can be kept and run again."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from msgspec import Struct

from npucompat.emulator.memory import Tensor


class Launch(Struct, frozen=True):
    # This names the kernel, the legacy operator or the C function.
    name: str


class KernelLaunch(Launch, frozen=True):
    """An aclnn kernel or a legacy operator. An argument is a `Tensor`, a `Scalar`, a plain value or a tuple of them."""

    inputs: tuple[Any, ...] = ()
    # The inputs that the kernel also writes to follow its proper outputs.
    outputs: tuple[Any, ...] = ()
    attributes: Mapping[str, Any] = MappingProxyType({})
    # This tells why the nearest release of CANN refuses the call, if the constraints of this one are unknown.
    doubt: str = ""

    @property
    def is_legacy(self) -> bool:
        return not self.name.startswith("acl")

    @property
    def out(self) -> Tensor:
        first: Tensor = self.outputs[0]
        return first


class Copy(Launch, frozen=True):
    """A copy of bytes. Each collective of one rank is such a copy too."""

    source: int
    target: int
    size: int
    to_host: bool = False
    to_card: bool = False


class Memset(Launch, frozen=True):
    target: int
    value: int
    size: int


class Wait(Launch, frozen=True):
    """The host waits for a card, a stream or an event."""


class ShapeRead(Launch, frozen=True):
    """The host reads a shape that only a kernel knew, as after `nonzero`."""
