"""A workload is loaded as data, from a recording or from msprobe's dump."""

import json

import pytest
from support.commands import npucompat
from support.workloads import tensor, written

from npucompat.errors import InputError
from npucompat.workload.loading import load_workload
from npucompat.workload.replay import replay_of


@pytest.mark.parametrize(
    "path",
    [
        "os.system",
        "torch.load",
        "torch.save",
        "torch.from_file",
        "torch.hub.load",
        "torch.Tensor.apply_",
        "torch.Tensor.type",
        "torch.sin.__class__",
    ],
)
def test_a_workload_calls_only_tensor_operators(tmp_path, path):
    replay = replay_of(
        written(tmp_path, {"op": path, "args": ["x"], "count": 5}, {"op": "torch.sin", "args": [tensor(2)]})
    )
    assert list(replay.cases) == ["sin"] and sum(one.calls for one in replay.not_replayed) == 5


def test_a_large_call_loses_its_values_a_larger_one_is_counted_and_an_absurd_one_is_refused(tmp_path):
    large = [{"op": "torch.sin", "args": [tensor(2**15, 2**15)]}, {"op": "torch.zeros", "args": [[2**20, 2**20]]}]
    replay = replay_of(written(tmp_path, *large))
    assert [(case.operator.name, case.too_large) for cases in replay.cases.values() for case in cases] == [
        ("sin", True)
    ]
    assert sum(one.calls for one in replay.not_replayed) == 1
    (tmp_path / "other").mkdir()
    with pytest.raises(InputError, match=r"call 1 .* at most 2\^40"):
        load_workload(written(tmp_path / "other", {"op": "torch.sin", "args": [tensor(2**30, 2**30)]}))


def test_a_workload_is_the_same_however_it_was_saved(tmp_path):
    clean = written(tmp_path, {"op": "torch.sin", "args": [tensor(2)]})
    (tmp_path / "saved.json").write_bytes(b"\xef\xbb\xbf" + clean.read_bytes().replace(b"\n", b"  \r\n"))
    assert load_workload(tmp_path / "saved.json").digest == load_workload(clean).digest
    (tmp_path / "cut.json").write_bytes(clean.read_bytes()[:40])
    assert "cut short" in npucompat("run", "--workload", "cut.json", cwd=tmp_path, expect=2).stderr


def test_msprobes_dump_is_read(tmp_path):
    x = {
        "type": "torch.Tensor",
        "dtype": "torch.float16",
        "shape": [2, 8],
        "Max": float("inf"),
        "Max_except_inf_nan": 3,
        "Min": -2,
        "requires_grad": True,
    }
    call = {"input_args": [x], "input_kwargs": {"dim": {"type": "int", "value": -1}}}
    keys = (
        "Functional.softmax.0.forward",
        "Functional.softmax.1.forward",
        "Functional.softmax.0.backward",
        "Module.fc.Linear.0.forward",
        "Distributed.all_reduce.0.forward",
    )
    (tmp_path / "dump.json").write_text(json.dumps({"task": "statistics", "data": dict.fromkeys(keys, call)}))
    replay = replay_of(tmp_path / "dump.json")
    assert [(case.variant, case.calls, case.sample.args[0].domain.high) for case in replay.cases["softmax"]] == [
        ("functional", 2, 3),
        ("backward", 1, 3),
    ]
    assert sum(one.calls for one in replay.not_replayed) == 1


def test_msprobes_memory_format_is_replayed(tmp_path):
    x = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [2, 3, 4, 5], "Max": 1, "Min": 0}
    layout = {"memory_format": {"type": "torch.memory_format", "format": "channels_last"}}
    data = {"Torch.clone.0.forward": {"input_args": [x], "input_kwargs": layout}}
    (tmp_path / "dump.json").write_text(json.dumps({"data": data}))
    (case,) = replay_of(tmp_path / "dump.json").cases["clone"]
    assert "channels_last" in repr(case.sample.kwargs["memory_format"])


def test_msprobes_collectives_and_unknown_entries_are_counted(tmp_path):
    call = {"input_args": [{"type": "torch.Tensor", "dtype": "torch.float32", "shape": [2]}]}
    keys = ["Torch.sin.0.forward", "Tensor.cpu.0.forward", "Distributed.all_reduce.0.forward", "Torch.cos.0.backward"]
    (tmp_path / "dump.json").write_text(json.dumps({"data": dict.fromkeys(keys, call)}))
    assert {one.op for one in replay_of(tmp_path / "dump.json").not_replayed} == {"distributed.all_reduce", "cos"}


@pytest.mark.parametrize("depth", [300, 100_000])
@pytest.mark.parametrize(
    "text",
    [
        '{"workload_format": 1, "calls": [{"op": "torch.sin", "args": NESTED}]}',
        '{"data": {"Torch.sin.0.forward": {"input_args": NESTED}}}',
    ],
)
def test_a_deeply_nested_file_gives_a_clear_error(tmp_path, text, depth):
    (tmp_path / "deep.json").write_text(text.replace("NESTED", "[" * depth + "]" * depth))
    with pytest.raises(InputError, match="nested too deeply"):
        load_workload(tmp_path / "deep.json")
