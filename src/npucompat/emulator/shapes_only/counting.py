"""The executor that computes what is small or may steer the program, and only counts the rest."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from msgspec.structs import replace

from npucompat.emulator import computing, stream
from npucompat.emulator.declare import Kernel
from npucompat.emulator.failures import CannError, WrongArguments, is_out_of_memory
from npucompat.emulator.hccl import transfers
from npucompat.emulator.launches import Collective, Copy, KernelLaunch, Launch, Memset, NotComputed, Part
from npucompat.emulator.memory import Tensor, tensors_in
from npucompat.emulator.shapes_only import LARGE_ABOVE, MOST_FLOATS, MOST_WHOLE_NUMBERS, is_float, made_up, pages
from npucompat.emulator.shapes_only.checking import check_shapes

_ZEROS = ("aclnnInplaceZero", "aclnnForeachZeroInplace", "ZerosLike")
# These ignore what their first input holds.
_OVERWRITING = re.compile(r"aclnnInplace(Copy|One|FillScalar|FillTensor)|OnesLike")
# Random floats are weights or noise. A dropout mask has a bit for each element of a tensor.
_RANDOM, _DROPOUT = re.compile(r"Normal|Uniform|Exponential|RRelu"), re.compile(r"Drop[oO]ut")
# These order the rows of their first input by expert. The order does not depend on the length of a row.
_ROUTING = re.compile(r"MoeInitRouting(?!.*Grad)|MoeTokenPermute$")
# The second output of these has indices, which must differ along this axis of the first input.
_RANKING: dict[str, Callable[[KernelLaunch], int]] = {
    **dict.fromkeys(("aclnnTopk", "aclnnTopkV2", "aclnnSort"), lambda launch: launch.inputs[2]),
    **dict.fromkeys(("aclnnMoeGatingTopK", "aclnnMoeGatingTopKSoftmax", "aclnnMoeGatingTopKSoftmaxV2"), lambda _: -1),
    "Sort": lambda launch: launch.attributes["axis"],
    "TopKV2": lambda launch: launch.attributes["dim"],
}
_ALL_TRUE = ("aclnnAll", "aclnnEqual", "ReduceAll", "TensorEqual")


def _is_large_float(tensor: Tensor) -> bool:
    return tensor.elements > LARGE_ABOVE and is_float(tensor.dtype)


def _largest(arguments: Sequence[Any]) -> int:
    """A list counts as one tensor."""
    return max((sum(tensor.elements for tensor in tensors_in(one)) for one in arguments), default=0)


def _changed(arguments: tuple[Any, ...], change: Callable[[Tensor], Tensor]) -> tuple[Any, ...]:
    return tuple(
        change(one) if type(one) is Tensor else _changed(one, change) if type(one) is tuple else one
        for one in arguments
    )


def _all_results(kernel: Kernel, launch: KernelLaunch) -> list[Any]:
    return [list(one) if isinstance(one, Iterator) else one for one in computing.results_of(kernel, launch)]


def _compute_small(kernel: Kernel, launch: KernelLaunch) -> list[Tensor] | None:
    """The inputs may be made up. So they must not cause an error or a NaN, on which a program would stop."""
    try:
        results = _all_results(kernel, launch)
    except Exception as error:
        if isinstance(error, (WrongArguments, CannError)) or is_out_of_memory(error):
            raise
        results = _all_results(kernel, replace(launch, inputs=_changed(launch.inputs, made_up.stand_in)))
    given = (launch.inputs, tuple(launch.attributes.values()))
    if not made_up.is_finite(results) and made_up.is_finite(computing.value_of(given, widen=False)):
        results = made_up.made_finite(results)
    return computing.write_results(kernel, launch, results)


def _has_real_inputs(launch: KernelLaunch) -> bool:
    """Floats are real if they come from whole numbers, from constants, or from the program's data. Weights are not."""
    read = tensors_in(launch.inputs[bool(_OVERWRITING.fullmatch(launch.name)) :])
    floats = [tensor for tensor in read if is_float(tensor.dtype) and tensor.elements > 1]
    # A small tensor does not tell whether it was made up.
    if _RANDOM.search(launch.name) or not all(map(_is_large_float, floats)):
        return False
    return all(pages.has_values(tensor.address, tensor.span) for tensor in floats)


def _compute_whole_numbers(kernel: Kernel, launch: KernelLaunch) -> list[Tensor] | None:
    """Computes on made-up floats, so that sampled tokens and chosen experts are valid, and are spread evenly."""
    inputs = _changed(launch.inputs, lambda tensor: made_up.stand_in(tensor) if _is_large_float(tensor) else tensor)
    resized = computing.run_formula(kernel, replace(launch, inputs=inputs))
    for output in filter(_is_large_float, tensors_in(launch.outputs)):
        made_up.forget(output)
    return resized


def _route_short_rows(kernel: Kernel, launch: KernelLaunch) -> None:
    width = launch.inputs[0].shape[-1]

    def shortened(tensor: Tensor) -> Tensor:
        has_rows = is_float(tensor.dtype) and len(tensor.shape) > 1 and tensor.shape[-1] == width
        return tensor.with_shape((*tensor.shape[:-1], 1)) if has_rows else tensor

    inputs = _changed(_changed(launch.inputs, shortened), made_up.stand_in)
    computing.run_formula(kernel, replace(launch, inputs=inputs, outputs=_changed(launch.outputs, shortened)))
    made_up.forget(launch.out)


def _skip(kernel: Kernel, launch: KernelLaunch) -> None:
    if kernel.resizes:
        raise NotImplementedError("the shape of its output depends on values that --shapes-only has not computed")
    check_shapes(kernel, launch)
    stream.announce(NotComputed(launch.name))
    updated = {(tensor.address, tensor.offset) for tensor in tensors_in(launch.inputs)}
    for output in tensors_in(launch.outputs):
        # A small tensor that is only updated keeps its values, such as a gradient scaler's flag for infinities.
        if output.elements > LARGE_ABOVE or (output.address, output.offset) not in updated:
            made_up.fill(output)
    if launch.name in _ALL_TRUE and launch.out.elements <= MOST_WHOLE_NUMBERS:
        # With `any` false and `all` true, a program's checks for NaN find nothing.
        launch.out.write(torch.tensor(True))
    elif launch.name in _RANKING and (indices := launch.outputs[1]).elements <= MOST_WHOLE_NUMBERS:
        axis = _RANKING[launch.name](launch)
        indices.write(made_up.ranking(indices.shape, axis, launch.inputs[0].shape[axis]))
    elif _ROUTING.search(launch.name):
        _route_short_rows(kernel, launch)


def _run_kernel(kernel: Kernel, launch: KernelLaunch) -> list[Tensor] | None:
    outputs = tensors_in(launch.outputs)
    # The output of `nonzero` and its kin has room for the most that can come.
    sized = launch.inputs if kernel.resizes else (*launch.inputs, *launch.outputs)
    size, has_large_floats = _largest(sized), any(map(_is_large_float, tensors_in(sized)))
    if _DROPOUT.search(launch.name) and size > LARGE_ABOVE // 8:
        _skip(kernel, launch)
        return None
    if not has_large_floats and size <= MOST_WHOLE_NUMBERS:
        return _compute_small(kernel, launch)
    if launch.name in _ZEROS and all(output.is_dense for output in outputs):
        for output in outputs:
            pages.clear(output.span)
            pages.computed.add(output.address)
        return None
    # An optimiser's first step scales its empty states.
    if launch.name == "aclnnInplaceMuls" and launch.out.address in pages.computed and pages.is_blank(launch.out.span):
        return None
    if size <= (MOST_WHOLE_NUMBERS if kernel.resizes else MOST_FLOATS):
        if _has_real_inputs(launch):
            pages.computed.update(output.address for output in outputs if _is_large_float(output))
            return computing.run_formula(kernel, launch)
        if kernel.resizes or not all(is_float(output.dtype) for output in outputs):
            return _compute_whole_numbers(kernel, launch)
    _skip(kernel, launch)
    return None


def _is_too_large(part: Part) -> bool:
    return part.count > (LARGE_ABOVE if is_float(part.dtype) else MOST_WHOLE_NUMBERS)


def _without_large_data(launch: Collective) -> Collective:
    """A peer may hold its data back too, so what is to be received is cleared first."""
    for part in launch.receives:
        if not any(sent.address < part.span.stop and part.address < sent.span.stop for sent in launch.sends):
            pages.computed.discard(part.address)
            pages.clear(part.span)
    return replace(launch, moves_data=not any(map(_is_too_large, (*launch.sends, *launch.receives))))


def count(launch: Launch) -> list[Tensor] | None:
    if transfers.unfinished:
        transfers.finish_before(launch)
    if isinstance(launch, KernelLaunch):
        return computing.with_kernel(_run_kernel, launch)
    if isinstance(launch, Copy) and launch.size > LARGE_ABOVE:
        pages.copy(launch.source, launch.target, launch.size, is_from_card=not launch.to_card)
    elif isinstance(launch, Memset) and launch.size > LARGE_ABOVE and not launch.value:
        pages.clear(range(launch.target, launch.target + launch.size))
    else:
        return computing.compute(_without_large_data(launch) if isinstance(launch, Collective) else launch)
    return None
