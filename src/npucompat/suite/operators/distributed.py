"""Collectives on two ranks. A call has one tensor for each rank, and its outputs are the two ranks' results.

Each rank runs the program with its own tensor, which the program may overwrite. A repro script holds a copy of the
program, so each stands alone. A list that it returns is joined along the first dimension.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from npucompat.model.facts import Variant
from npucompat.model.names import DISTRIBUTED
from npucompat.suite.cases import Case, Layout, label
from npucompat.suite.declare import EXACT, FLOATS, RELATIVE, Array, Operator, Sample, call, only, t

_NUMBERS = ("float32", "float16", "bfloat16", "float64", "int64", "int32", "int8", "uint8")
_DTYPES = (*_NUMBERS, "bool")
_REDUCTIONS: dict[str, Callable[[Array, Array], Array]] = {
    "SUM": np.add,
    "PRODUCT": np.multiply,
    "MAX": np.maximum,
    "MIN": np.minimum,
    "AVG": lambda x, y: (x + y) / 2,
}


def all_reduce(torch: Any, x: Any, op: str = "SUM", async_op: bool = False) -> Any:
    dist = torch.distributed
    work = dist.all_reduce(x, getattr(dist.ReduceOp, op), async_op=async_op)
    if async_op:
        work.wait()
    return x


def reduce(torch: Any, x: Any, dst: int, op: str = "SUM") -> Any:
    """Nothing is promised of the other rank's tensor."""
    dist = torch.distributed
    dist.reduce(x, dst, getattr(dist.ReduceOp, op))
    return x if dist.get_rank() == dst else x[:0]


def reduce_scatter(torch: Any, x: Any, split: int, op: str = "SUM") -> Any:
    dist, parts = torch.distributed, [x[:split], x[split:]]
    result = x.new_empty(parts[dist.get_rank()].shape)
    dist.reduce_scatter(result, parts, getattr(dist.ReduceOp, op))
    return result


def reduce_scatter_tensor(torch: Any, x: Any, op: str = "SUM") -> Any:
    dist, result = torch.distributed, x.new_empty(len(x) // 2, *x.shape[1:])
    dist.reduce_scatter_tensor(result, x, getattr(dist.ReduceOp, op))
    return result


def broadcast(torch: Any, x: Any, src: int) -> Any:
    torch.distributed.broadcast(x, src)
    return x


def all_gather(torch: Any, x: Any, first_rows: int | None = None) -> Any:
    parts = [x[:first_rows], x]
    results = [x.new_empty(part.shape) for part in parts]
    torch.distributed.all_gather(results, parts[torch.distributed.get_rank()])
    return results


def all_gather_into_tensor(torch: Any, x: Any) -> Any:
    result = x.new_empty(2 * len(x), *x.shape[1:])
    torch.distributed.all_gather_into_tensor(result, x)
    return result


def gather(torch: Any, x: Any, dst: int) -> Any:
    results = [x.new_empty(x.shape) for _ in range(2)] if torch.distributed.get_rank() == dst else None
    torch.distributed.gather(x, results, dst)
    return results or x[:0]


def scatter(torch: Any, x: Any, src: int) -> Any:
    result = x.new_empty(len(x) // 2, *x.shape[1:])
    torch.distributed.scatter(result, list(x.chunk(2)) if torch.distributed.get_rank() == src else None, src)
    return result


def all_to_all(torch: Any, x: Any, split: int) -> Any:
    parts = [x[:split], x[split:]]
    results = [x.new_empty(parts[torch.distributed.get_rank()].shape) for _ in parts]
    torch.distributed.all_to_all(results, parts)
    return results


def all_to_all_single(torch: Any, x: Any, split: int | None = None) -> Any:
    sent = [len(x) // 2] * 2 if split is None else [split, len(x) - split]
    received = [sent[torch.distributed.get_rank()]] * 2
    result = x.new_empty(sum(received), *x.shape[1:])
    torch.distributed.all_to_all_single(result, x, *([] if split is None else [received, sent]))
    return result


def send(torch: Any, x: Any, src: int, async_op: bool = False) -> Any:
    dist, rank = torch.distributed, torch.distributed.get_rank()
    if async_op:
        (dist.isend if rank == src else dist.irecv)(x, 1 - rank).wait()
    else:
        (dist.send if rank == src else dist.recv)(x, 1 - rank)
    return x


def batch_isend_irecv(torch: Any, x: Any) -> Any:
    dist, peer, result = torch.distributed, 1 - torch.distributed.get_rank(), x.new_empty(x.shape)
    for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, x, peer), dist.P2POp(dist.irecv, result, peer)]):
        work.wait()
    return result


def _on_both(result: Array) -> list[Array]:
    return [result, result]


def _only_on(rank: int, result: Array) -> list[Array]:
    return [result if own == rank else result[:0] for own in range(2)]


def _split(whole: Array, split: int | None = None) -> list[Array]:
    return np.split(whole, [len(whole) // 2 if split is None else split])


def _reduced(x: Array, y: Array, op: str = "SUM", async_op: bool = False) -> Array:
    return np.asarray(_REDUCTIONS[op](x, y))


def _swapped(x: Array, y: Array, split: int | None = None) -> list[Array]:
    return [np.concatenate(parts) for parts in zip(_split(x, split), _split(y, split), strict=True)]


def _of_source(x: Array, y: Array, src: int, async_op: bool = False) -> list[Array]:
    return _on_both((x, y)[src])


def _ranks(*shape: int, **keywords: Any) -> Sample:
    return call(t(*shape, host=True), t(*shape, host=True), **keywords)


def _each_reduction(**keywords: Any) -> list[Sample]:
    dtypes = {"PRODUCT": _NUMBERS, "MAX": _DTYPES, "MIN": _DTYPES, "AVG": FLOATS}
    return [only(_ranks(4, 6, **keywords, op=op), own) for op, own in dtypes.items()]


def _large(**keywords: Any) -> Sample:
    """HCCL chooses its algorithm by the size. This one is no multiple of a block."""
    return only(_ranks(2, 131_101, **keywords), ("float32", "bfloat16"))


def rank_cases(operator: Operator, dtype: str) -> Iterator[Case]:
    """A collective is slow on real cards, so its calls are hardly varied. torch_npu takes only contiguous tensors."""
    forms = [(sample, Layout.CONTIGUOUS) for sample in operator.samples if dtype in (sample.dtypes or operator.dtypes)]
    if dtype in ("float32", "float16", "bfloat16"):
        # Gradient buckets and shards are views at an offset.
        forms.append((operator.samples[0], Layout.OFFSET))
    for sample, layout in forms:
        case_id = "/".join(filter(None, (operator.name, Variant.FUNCTIONAL, dtype, label(sample), layout)))
        seed = f"{operator.name}/{dtype}/{label(sample)}"
        yield Case(case_id, operator, Variant.FUNCTIONAL, dtype, sample, seed, layout)


def _collective(program: Callable[..., Any], formula: Callable[..., Any], *samples: Sample) -> Operator:
    accuracy = RELATIVE if "reduce" in program.__name__ else EXACT
    return Operator(f"{DISTRIBUTED}.{program.__name__}", samples, formula, _DTYPES, accuracy=accuracy, program=program)


OPERATORS = [
    _collective(
        all_reduce,
        lambda x, y, **keywords: _on_both(_reduced(x, y, **keywords)),
        *(_ranks(4, 6), _ranks(), _ranks(4, 6, async_op=True), _large(), *_each_reduction()),
    ),
    _collective(
        reduce,
        lambda x, y, dst, op="SUM": _only_on(dst, _reduced(x, y, op)),
        *(_ranks(4, 6, dst=1), _large(dst=0), *_each_reduction(dst=0)),
    ),
    _collective(
        reduce_scatter,
        lambda x, y, split, op="SUM": _split(_reduced(x, y, op), split),
        *(_ranks(4, 6, split=2), _ranks(4, 6, split=1), *_each_reduction(split=2)),
    ),
    _collective(
        reduce_scatter_tensor,
        lambda x, y, op="SUM": _split(_reduced(x, y, op)),
        *(_ranks(4, 6), _large(), *_each_reduction()),
    ),
    _collective(broadcast, _of_source, _ranks(4, 6, src=1), _ranks(src=0), _large(src=0)),
    _collective(
        all_gather,
        lambda x, y, first_rows=None: _on_both(np.concatenate([x[:first_rows], y])),
        *(_ranks(4, 6), _ranks(4, 6, first_rows=1)),
    ),
    _collective(all_gather_into_tensor, lambda x, y: _on_both(np.concatenate([x, y])), _ranks(4, 6), _large()),
    _collective(gather, lambda x, y, dst: _only_on(dst, np.concatenate([x, y])), _ranks(4, 6, dst=1)),
    _collective(scatter, lambda x, y, src: _split((x, y)[src]), _ranks(4, 6, src=1), _large(src=0)),
    _collective(all_to_all, _swapped, _ranks(4, 6, split=2), _ranks(4, 6, split=1)),
    _collective(all_to_all_single, _swapped, _ranks(4, 6), _ranks(4, 6, split=1), _ranks(4, 6, split=0), _large()),
    _collective(send, _of_source, _ranks(4, 6, src=0), _ranks(4, 6, src=1, async_op=True), _large(src=1)),
    _collective(batch_isend_irecv, lambda x, y: [y, x], _ranks(4, 6), _large()),
]
