"""Tries OpInfo's samples on the emulator, in a sandbox that is forked again after each crash."""

import fnmatch
import gc
import random
import warnings

import msgspec
import numpy as np
import torch
from msgspec.structs import replace

from npucompat.judge.tensors import dtype_name
from npucompat.model.facts import BROKEN, Check, Status
from npucompat.runner.probe import import_stack, open_device
from npucompat.runner.sandbox import ProcessDied, Sandbox
from opinfo import judging, rows, trials
from opinfo.trials import Direction, Trial

_TIMEOUT = 120


def entries():
    from torch.testing._internal import common_methods_invocations as table

    # This wrapper restores the generator's state, which would hide that a call is random.
    table.wrapper_set_seed = lambda function, *args, **kwargs: function(*args, **kwargs)
    every = (*table.op_db, *table.foreach_unary_op_db, *table.foreach_binary_op_db, *table.foreach_pointwise_op_db)
    return [*every, *table.foreach_reduce_op_db, *table.foreach_other_op_db]


def _drawn(generate):
    """Every process draws the same samples, so that one can go on where another died."""
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(0)
    return list(generate())


def _samples(info, dtypes):
    """Yields each trial with its sample. An entry that has none of the dtypes is tried in one of its own."""
    supported = sorted(map(dtype_name, info.supported_dtypes("cpu")))
    for name in [one for one in dtypes if one in supported] or supported[:1]:
        dtype = getattr(torch, name)
        differentiates = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
        differentiates = differentiates and (dtype.is_floating_point or dtype.is_complex)
        found = _drawn(lambda: info.sample_inputs("cpu", dtype, requires_grad=differentiates))  # noqa: B023
        for number, sample in enumerate(found):
            for direction in (Direction.FORWARD, Direction.BACKWARD)[: 1 + differentiates]:
                yield Trial(info.name, info.variant_test_name, name, direction, number), sample
    if info.error_inputs_func:
        for number, invalid in enumerate(_drawn(lambda: info.error_inputs("cpu"))):
            yield Trial(info.name, info.variant_test_name, "", Direction.INVALID, number), invalid.sample_input


class _Worker:
    def __init__(self, job, infos, dtypes, path, current):
        self.job, self.infos, self.dtypes, self.path, self.current = job, infos, dtypes, path, current
        self.device = None

    def try_entry(self, index, died_at):
        """Tries one entry's samples, or those after the trial in which the last process died."""
        self.device = self.device or open_device(self.job, 0)
        info, broken = self.infos[index], died_at
        for trial, sample in _samples(info, self.dtypes):
            if died_at:
                died_at = None if trial == died_at else died_at
            # A call that fails forward says nothing of its gradient.
            elif broken != replace(trial, direction=Direction.FORWARD):
                judged = self._try(info, trial, sample)
                broken = trial if judged.status in BROKEN else None
                trials.append(self.path, judged)

    def _try(self, info, trial, sample):
        described, kernels = replace(trial, call=judging.describe(sample)), []
        self.current.begin(msgspec.json.encode(described).decode())
        try:
            judging.judge(info, sample, trial.direction, trial.dtype, self.device, self.current.reach_device, kernels)
        except judging.Outcome as outcome:
            status, check, detail = outcome.args
        except Exception as error:
            status, check, detail = Status.NOT_RUN, Check.NONE, f"the tool could not judge this sample: {error!r}"
        if status in BROKEN or status is Status.NOT_RUN or check is Check.MISSING_ERROR:
            trial = replace(described, kernels=tuple(kernels))
        return replace(trial, status=status, check=check, detail=detail)


def _try_entry(sandbox, index, info, path):
    died_at = None
    while True:
        try:
            return sandbox.call(_Worker.try_entry, index, died_at, timeout=_TIMEOUT)
        except ProcessDied as death:
            if not death.case_id:
                whole = Trial(info.name, info.variant_test_name, "", Direction.FORWARD, 0)
                return trials.append(path, replace(whole, detail=f"no samples were made: {death.last_output[-300:]}"))
            trial = msgspec.json.decode(death.case_id, type=Trial)
            status = Status.TIMEOUT if death.hung else Status.CRASH
            if death.killed_from_outside or not death.on_device:
                status = Status.NOT_RUN if death.killed_from_outside else Status.ABSENT
            trials.append(path, replace(trial, status=status, detail=death.cause))
            died_at = replace(trial, call="")


def run(job, path, patterns, dtypes):
    import_stack(job)
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    infos = [
        info
        for info in entries()
        if not rows.why_left_out(info.name, info.variant_test_name)
        and any(fnmatch.fnmatchcase(info.name.removeprefix("nn.functional."), pattern) for pattern in patterns)
    ]
    gc.freeze()
    path.write_bytes(b"")
    sandbox = Sandbox(lambda current: _Worker(job, infos, dtypes, path, current))
    for index, info in enumerate(infos):
        _try_entry(sandbox, index, info, path)
    sandbox.discard()
