"""A program for `npucompat exec`. It writes what the trials named in its arguments give to the file `outcomes`."""

import collections
import contextlib
import ctypes
import json
import os
import resource
import signal
import sys

import torch
import torch.distributed as dist
import torch_npu
from msgspec.structs import replace

from npucompat.emulator import stream
from npucompat.emulator.failures import WrongArguments
from npucompat.emulator.kernels import declared

# Many programs set this, before or after their imports.
os.environ["TASK_QUEUE_ENABLE"] = "1"


def numbers(*shape):
    return torch.arange(float(torch.Size(shape).numel())).view(shape).npu()


def task_queue():
    sums = [(torch_npu.npu_slice(torch.full((8,), step).npu(), [0], [4]) + 1).tolist() for step in range(200)]
    return sum(found != [step + 1] * 4 for step, found in enumerate(sums))


def collectives():
    dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
    x, outputs = numbers(3), [torch.full((3,), -1.0).npu() for _ in range(7)]
    dist.all_gather([outputs[0]], x)
    dist.all_gather_into_tensor(outputs[1], x)
    dist.reduce_scatter(outputs[2], [x])
    dist.reduce_scatter_tensor(outputs[3], x)
    dist.all_to_all([outputs[4]], [x])
    dist.all_to_all_single(outputs[5], x)
    dist.scatter(outputs[6], [x])
    dist.barrier()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1).npu())
    model(x).sum().backward()
    dist.destroy_process_group()
    return [one.tolist() for one in (*outputs, model.module.weight.grad[0])]


def signals():
    """The timer's signal stands for Ctrl-C and for SIGTERM, and arrives at another point of an operator each time."""
    ones, endings = torch.ones(64, 64).npu(), set()
    for step in range(60):
        signal.signal(signal.SIGALRM, signal.default_int_handler if step % 2 else lambda *_: sys.exit())
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.001 + step * 0.00005)
            for _ in range(1000):
                assert (ones @ ones).sum().item() == 64**3
            endings.add("ran on")
        except BaseException as error:
            endings.add(type(error).__name__)
    return sorted(endings)


def forked():
    """A child that leaves the device alone ends well, though the emulator has a thread."""
    if not os.fork():
        os._exit(0)
    return os.wait()[1]


def memory():
    free, total = torch.npu.mem_get_info()
    block = torch.empty(2**30, dtype=torch.uint8, device="npu")
    taken = free - torch.npu.mem_get_info()[0]
    del block
    torch.npu.empty_cache()
    kept = free - torch.npu.mem_get_info()[0]
    return [round(size / 2**30, 2) for size in (torch.npu.get_device_properties(0).total_memory, total, taken, kept)]


def full_card():
    torch.empty(2**35, dtype=torch.uint8, device="npu")


def events():
    start, end = (torch.npu.Event(enable_timing=True) for _ in range(2))
    start.record()
    numbers(3).sin()
    end.record()
    return start.elapsed_time(end) > 0


def version():
    return torch_npu.utils.collect_env.get_cann_version()


def switches():
    return [torch.npu.matmul.allow_hf32, torch.npu.conv.allow_hf32]


def unequal_shapes():
    torch.cat([numbers(2, 3), numbers(2, 4)])


def index_out_of_range():
    numbers(3).gather(0, torch.tensor([9]).npu())


def with_formula(formula):
    declared()["aclnnTan"] = replace(declared()["aclnnTan"], formula=formula)
    numbers(3).tan()


def formula_objects():
    def formula(x):
        raise WrongArguments("no such block")

    with_formula(formula)


def formula_fails():
    with_formula(lambda x: x.tolist()[3])


@contextlib.contextmanager
def executed_by(executor):
    usual, stream.executor = stream.executor, executor
    try:
        yield
    finally:
        stream.executor = usual


def planned_only():
    """Returns what the output holds when the kernel has been planned, and when it has been launched."""
    x, out, held = numbers(3), numbers(3), []
    compute = stream.executor

    def look_and_compute(launch):
        held.append(list((ctypes.c_float * 3).from_address(launch.out.address)))
        compute(launch)

    with executed_by(look_and_compute):
        torch.add(x, x, out=out)
    return [*held, out.tolist()]


def counted():
    dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
    x, counts = numbers(4), collections.Counter()
    with executed_by(lambda launch: counts.update([f"{type(launch).__name__} {launch.name}"])):
        dist.all_reduce(x.add_(1).add_(1))
        torch_npu.npu_slice(x, [0], [2]).cpu()
    dist.destroy_process_group()
    return [counts, x.tolist()]


def replayed():
    """The launches run after torch_npu has destroyed the descriptions of their tensors, lists and scalars."""
    x, y, kept, outcomes = numbers(2), numbers(4), [], []
    with executed_by(kept.append):
        torch.cat([x, x], out=y).add_(10)
    for values in ([1.0, 2.0], [5.0, 7.0]):
        x.copy_(torch.tensor(values))
        for launch in kept:
            stream.submit(launch)
        outcomes.append(y.tolist())
    return outcomes


def fails_with_the_gil():
    """torch holds the GIL while it makes a tensor of the number. A tracer's mode would release it."""
    x = numbers(3)
    with executed_by(lambda launch: {}["planted"]), torch._C.DisableTorchFunction():
        x[0] = 1.0


def with_little_memory(action):
    limits = resource.getrlimit(resource.RLIMIT_AS)
    with open("/proc/self/statm") as sizes:  # noqa: PTH123
        used = int(sizes.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**31, limits[1]))
    try:
        action()
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def no_room_for_a_tensor():
    with_little_memory(lambda: torch.empty(2**33, dtype=torch.uint8, device="npu"))


def no_room_to_compute():
    with_little_memory(numbers(1).expand(2**16, 2**16).sum)


def atb():
    key, cache = numbers(1, 1, 16).half(), numbers(1, 16, 1, 16).half()
    torch_npu._npu_reshape_and_cache(key, key, cache, cache, numbers(1).int())


def sharing():
    numbers(3).untyped_storage()._share_npu_()


def profiler():
    with torch_npu.profiler.profile(on_trace_ready=torch_npu.profiler.tensorboard_trace_handler("profile")):
        numbers(3).sin()


with open("outcomes", "w") as outcomes:  # noqa: PTH123
    for name in sys.argv[1:]:
        try:
            outcome = globals()[name]()
        except Exception as error:
            outcome = str(error)
        print(json.dumps([name, outcome]), file=outcomes, flush=True)
