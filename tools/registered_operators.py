"""Finds which of the aten operators that the installed torch_npu registers are reached by some case.

    python tools/registered_operators.py > tools/reach.json

It makes each declared call on the emulator, in every variant, and notes what the dispatcher is asked for. Overloads
count as one operator, since the profiler does not tell them apart; `add_` is not `add`.
"""

import contextlib
import importlib.metadata
import json
import multiprocessing
import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from npucompat.devices.variables import variables_for
from npucompat.model.facts import DeviceName
from npucompat.model.job import Job
from npucompat.model.records import Asked
from npucompat.suite import catalogue, functions, samples
from npucompat.suite.cases import Mode

JOB = Job(asked=Asked(id="reach", cann="9.2.0"), device=DeviceName.DRY)
# The second key has the operators that torch_npu takes over before autograd sees them.
DISPATCH_KEYS = ("PrivateUse1", "AutogradPrivateUse1")
# Other shapes, layouts and ways to pass `out=` seldom lead to another operator, so the count is a lower bound.
MODES = (Mode.NONE, Mode.PREFILLED, Mode.EMPTY)


def registered():
    import torch

    names = (name for key in DISPATCH_KEYS for name in torch._C._dispatch_get_registrations_for_dispatch_key(key))
    bare = {name.removeprefix("aten::").partition(".")[0] for name in names if name.startswith("aten::")}
    # torch_npu also registers its own operators there, under names that aten does not have and nothing can call.
    return {name for name in bare if hasattr(torch.ops.aten, name)}


def declared_cases(operator):
    """Yields each declared call, in the first two dtypes that it has."""
    for sample in operator.samples:
        for dtype in [one for one in operator.dtypes if one in (sample.dtypes or operator.dtypes)][:2]:
            yield dtype, samples.sized(samples.each_dim(samples.for_dtype(sample, dtype))[0])


def reached_by(names):
    from npucompat import torch_internals
    from npucompat.devices.routes import route_of
    from npucompat.judge.attempt import Attempt
    from npucompat.judge.cpu.expectation import expectation_of
    from npucompat.judge.reference import Reference
    from npucompat.model.facts import Route
    from npucompat.runner.probe import open_device

    warnings.simplefilter("ignore")
    device, found = open_device(JOB, 0), set()
    for operator in map(catalogue.operators().get, names):
        wanted = list(declared_cases(operator))
        for case in catalogue.cases_of(operator, {dtype for dtype, _ in wanted}):
            if case.layout or case.mode not in MODES or (case.dtype, case.sample) not in wanted:
                continue
            function = functions.find(operator, case.variant)
            device.begin_case()
            try:
                attempt = Attempt(case, expectation_of(case, Reference(case)), device)
            except Exception:
                continue
            torch_internals.start_watching()
            # An operator that raises was reached, and its cases say so.
            with contextlib.suppress(Exception):
                attempt.call(function)
            events = torch_internals.stop_watching()
            if route_of(events)[0] is Route.CPU_FALLBACK:
                # What follows the copy to the host is the CPU's work.
                events = events[: events.index("aten::_to_cpu" if "aten::_to_cpu" in events else "aten::_to_copy")]
            found.update(event.removeprefix("aten::") for event in events)
    return found


def reached(names):
    """Tries the operators in a new process. If that dies, each half of the operators gets another."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            return pool.submit(reached_by, names).result()
    except BrokenProcessPool:
        if len(names) == 1:
            print(f"{names[0]} ends the process, and counts for nothing", file=sys.stderr)
            return set()
        return reached(names[: len(names) // 2]) | reached(names[len(names) // 2 :])


def main():
    if "NPUCOMPAT_EMULATOR_SOC" not in os.environ:
        os.execve(sys.executable, [sys.executable, *sys.argv], variables_for(JOB))
    from npucompat.runner.probe import import_stack

    import_stack(JOB)
    own, operators = registered(), list(catalogue.operators())
    found = set().union(*(reached(operators[start : start + 50]) for start in range(0, len(operators), 50)))
    version = importlib.metadata.version("torch_npu")
    print(json.dumps({"torch_npu": version, "registered": len(own), "unreached": sorted(own - found)}, indent=1))


if __name__ == "__main__":
    main()
