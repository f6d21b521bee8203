"""A program for `npucompat exec`. It writes what the trials named in its arguments give to the file `outcomes`."""

import collections
import contextlib
import copy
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
from npucompat.suite.limits import LIMITS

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


def share_of_bound(actual, expected):
    """The bound is the suite's for a product, whose terms may cancel."""
    limits = LIMITS[str(actual.dtype).removeprefix("torch.")]
    allowed = limits.rtol * expected.abs() + limits.atol * expected.abs().mean()
    return ((actual.cpu().double() - expected).abs() / allowed).max().item()


def long_products():
    """Each weight is widened in several parts, and lies in memory by rows or by columns."""
    shares = []
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        for x in (torch.rand(2, 1, 70_001).to(dtype), torch.randn(70_001).to(dtype)):
            weight = torch.rand(70_001, 33).to(dtype)
            layouts = weight.npu(), weight.T.contiguous().npu().T
            shares += [share_of_bound(x.npu() @ one, x.double() @ weight.double()) for one in layouts]
    return max(shares)


def with_coarse_products():
    """Some CPUs would now multiply in bfloat16."""
    x = torch.randn(256, 256)
    torch.set_float32_matmul_precision("medium")
    try:
        product = x.npu() @ x.npu()
    finally:
        torch.set_float32_matmul_precision("highest")
    return torch.equal(product.cpu(), (x.double() @ x.double()).float())


def large_training_step():
    """Returns how far the step's changes are from those of the CPU in float64, and whether the input is as it was."""
    nn = torch.nn
    layers = [nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.GELU("tanh"), nn.AvgPool2d(2)]
    layers += [nn.Flatten(2), nn.TransformerEncoderLayer(256, 4, 128, 0.0, nn.SiLU(), batch_first=True)]
    torch.manual_seed(0)
    first, x = nn.Sequential(*layers), torch.randn(8, 3, 32, 32)
    target, changes = torch.randn(8, 16, 256), []
    for device, dtype in (("cpu", torch.float64), ("npu", torch.float32)):
        model, given = copy.deepcopy(first).to(device, dtype), x.to(device, dtype)
        (model(given.mT) * target.to(given)).sum().backward()
        torch.optim.SGD(model.parameters(), lr=1, foreach=True).step()
        pairs = zip(model.parameters(), first.parameters(), strict=True)
        changes.append(torch.cat([(new.cpu().double() - old).flatten() for new, old in pairs]))
    return ((changes[1] - changes[0]).norm() / changes[0].norm()).item(), torch.equal(given.cpu(), x)


def large_selections():
    """The last copy reads memory that it also writes."""
    x, ids = torch.randn(300, 200), torch.tensor([7, 299, 7])

    def results(x, ids):
        leaf = x.clone().requires_grad_()
        (leaf.relu() + torch.nn.functional.relu6(leaf * 4)).backward(x)
        x = x.clone()
        x[:, :100] = x[:, 100:]
        return [leaf.grad, torch.embedding(x, ids), torch.cat([x.T, x.T]).bfloat16(), x.half(), x]

    return [torch.equal(a, b.cpu()) for a, b in zip(results(x, ids), results(x.npu(), ids.npu()), strict=True)]


def small_product():
    return (torch.tensor([[2.0**24, 1, -(2.0**24)]]).npu() @ torch.ones(3, 1).npu()).item()


def refused_after_accepted():
    """The calls differ only in a scalar, and each is made twice."""
    outcomes = []
    for dilation in (1, 2, 1, 2):
        with contextlib.suppress(RuntimeError):
            torch.nn.functional.max_pool2d(numbers(1, 1, 4, 4), 1, dilation=dilation)
            outcomes.append(dilation)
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


def cores():
    """Returns the cores that each thread lacks after a kernel that is large enough to start threads."""
    own = os.sched_getaffinity(os.getppid())
    ones = torch.ones(1024, 1024).npu()
    (ones @ ones).sum().item()
    return [sorted(own - os.sched_getaffinity(int(task.name))) for task in os.scandir("/proc/self/task")]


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
