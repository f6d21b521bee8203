"""Runs a known fault's workaround on the NPU, in each dtype and variant that it suits, and compares it with the CPU.

A workaround's `inputs` may use `device`, `dtype`, `t(*shape)` for a random tensor, and `private(x, format)`.
"""

import ast
import contextlib

import torch
import torch.nn.functional as F
import torch_npu
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves

# The other variants are plain calls, which a workaround spells out in its `calls`.
_MODES = ("functional", "backward", "jvp", "graph")
_TOLERANCES = {torch.float64: 1e-12, torch.float16: 4e-3, torch.bfloat16: 3e-2}
_EXPORT = "export "


def variables_of(code):
    return dict([code.removeprefix(_EXPORT).split("=")]) if code.startswith(_EXPORT) else {}


def is_expression(code):
    return not variables_of(code) and isinstance(ast.parse(code).body[0], ast.Expr)


def _private(x, npu_format):
    if x.is_cpu:
        return x
    torch.npu.config.allow_internal_format = True
    return torch_npu.npu_format_cast(x, npu_format)


class _Side:
    """Holds the inputs of a trial on one device. Both sides draw the same numbers."""

    def __init__(self, trial, device, dtype, mode):
        self.device, self.dtype, self.mode, self.leaves = device, dtype, mode, []
        self.generator = torch.Generator().manual_seed(0)
        self.names = {"torch": torch, "F": F, "torch_npu": torch_npu, "device": device, "dtype": dtype}
        self.names |= {"t": self.tensor, "private": _private}
        exec(trial.inputs, self.names)

    def random(self, shape, dtype):
        drawn = torch.randn(shape, generator=self.generator, dtype=torch.complex64 if dtype.is_complex else None)
        return (drawn if dtype.is_floating_point or dtype.is_complex else (4 * drawn).long()).to(dtype).to(self.device)

    def tensor(self, *shape):
        made = self.random(shape, self.dtype)
        if self.mode == "jvp":
            return forward_ad.make_dual(made, self.random(shape, self.dtype))
        self.leaves.append(made.requires_grad_(self.mode == "backward"))
        return made

    def evaluate(self, expression):
        if self.mode != "graph" or self.device == "cpu":
            return tree_leaves(eval(expression, self.names))
        with torch.npu.graph(graph := torch.npu.NPUGraph()):
            outputs = tree_leaves(eval(expression, self.names))
        graph.replay()
        return outputs

    def results(self, expression):
        outputs = self.evaluate(expression)
        if self.mode == "jvp":
            outputs += [forward_ad.unpack_dual(output).tangent for output in outputs]
        if differentiable := [output for output in outputs if self.mode == "backward" and output.requires_grad]:
            weights = [self.random(output.shape, output.dtype) for output in differentiable]
            outputs += torch.autograd.grad(differentiable, self.leaves, weights, retain_graph=True, allow_unused=True)
        return [None if output is None else output.detach().cpu() for output in outputs]


def _compare(trial, dtype, mode, applied):
    cpu, npu = _Side(trial, "cpu", dtype, mode), _Side(trial, "npu", dtype, mode)
    replaces = is_expression(trial.code)
    if applied and not replaces and not variables_of(trial.code):
        exec(trial.code, npu.names)
    tolerance = _TOLERANCES.get(dtype, 2e-5)
    for call in trial.calls:
        # torch allows no forward mode with `out=`.
        if mode != "jvp" or "out=" not in call:
            actual, expected = npu.results(trial.code if replaces else call), cpu.results(call)
            assert expected
            torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def compare_with_cpu(trial, applied=True):
    # By default, a convolution rounds float32 to fewer digits.
    torch.npu.conv.allow_hf32 = False
    modes = dict.fromkeys(variant if variant in _MODES else "functional" for variant in trial.suits.variants or _MODES)
    for dtype in (getattr(torch, name) for name in trial.suits.dtypes):
        for mode in modes:
            if dtype.is_floating_point or dtype.is_complex or mode in ("functional", "graph"):
                print(f"in {dtype}, {mode}", flush=True)
                with forward_ad.dual_level() if mode == "jvp" else contextlib.nullcontext():
                    _compare(trial, dtype, mode, applied)
