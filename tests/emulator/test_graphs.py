"""Under `exec`, graphs replay rightly, and what CANN refuses in a capture is refused. One process serves all trials."""

import json
import shutil

import pytest
from support.commands import ROOT, npucompat

RIGHT = {
    "replay_on_new_inputs": [[0, 1], [2, 5], [22, 45]],
    "two_streams": [7, 22],
    "shared_pool": [0, [9]],
    "random_numbers": [[True] * 2, [True] * 5],
    "pinned_input": [6, 6],
    "training": True,
    "counting_executor": ["aclnnSin", "aclnnCos"],
    "stalled_legacy_operator": [[False, False], True, [[0, 1], [1, 2], [2, 3]]],
    "compiled:aot_eager": {"is right": True, "is replayed": False},
    "compiled:npugraphs": {"is right": True, "is replayed": True},
    "compiled:npugraph_ex": {"is right": True, "is replayed": True},
    "triton": False,
}
# The codes are those of CANN's rt_error_codes.h.
CODES = {
    "refusals": {
        "stream": 107027, "query": 107027, "event": 107028, "outside": 107024, "group": 107033, "not captured": 107029,
    },
    "capture_modes": {"global": [107030, 107030], "thread_local": [107030, 0], "relaxed": [0, 0]},
    "wrong_updates": [107033, 507000],
}  # fmt: skip
DECODING = ("decode_with_updates", "decode_with_automatic_updates", "decode_with_stale_lengths")
FAULTS = {"never_recorded": "the host would wait forever", "freed_input": "memory that was freed after the capture"}
# Each has the words of its error, the beginning of its incident, and its source line.
FAILED_CAPTURES = {
    "item": ("107027", "item: it makes the host wait", "x.sum().item()"),
    "nonzero": ("107027", "nonzero: it makes the host wait", "result = action()"),
    "legacy_operator": ("Cannot run aclop", "npu_slice: it runs the legacy operator Slice", "torch_npu.npu_slice("),
    "synchronize": ("107027", "synchronize: it makes the host wait", "npu.synchronize()"),
    "unjoined": ("107025", "capture_end: a stream was forked", "with npu.graph("),
}


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")
    # This stands for the triton that comes with a CUDA build of torch.
    (metadata := folder / "packages/triton-3.5.0.dist-info/METADATA").parent.mkdir(parents=True)
    metadata.write_text("Name: triton\nVersion: 3.5.0\n")
    (folder / "packages/triton.py").write_text("raise SystemExit('NVIDIA')\n")
    program = shutil.copy(ROOT / "tests/emulator/trials/graph_trials.py", folder)
    names = [*RIGHT, *CODES, *DECODING, *FAULTS, "compiled:inductor", *FAILED_CAPTURES]
    variables = {"PYTHONPATH": f"{folder / 'packages'}:{ROOT / 'src'}"}
    done = npucompat("exec", "current", "--", "python", program, *names, cwd=folder, expect=3, env=variables)
    assert "Dynamo detected" not in done.stderr, "dynamo has compiled the tracer"
    outcomes = dict(map(json.loads, (folder / "outcomes").read_text().splitlines()))
    return outcomes, done.stderr.rpartition(" (dry)\n")[2]


@pytest.mark.parametrize("name", [*RIGHT, *CODES])
def test_a_trial_gives_what_a_card_would(trials, name):
    assert trials[0][name] == (RIGHT | CODES)[name]


def test_a_decode_step_is_right_only_with_its_task_updates(trials):
    by_hand, automatic, stale = map(trials[0].get, DECODING)
    # The model computes in float16, and its logits are of size 1.
    assert by_hand < 0.005 and automatic < 0.005 and stale > 0.1


@pytest.mark.parametrize("name", FAULTS)
def test_what_would_hang_or_damage_a_card_is_an_error_of_the_program(trials, name):
    outcomes, summary = trials
    assert FAULTS[name] in outcomes[name] and FAULTS[name] in summary.partition("Errors of the program:")[2]


@pytest.mark.parametrize("name", FAILED_CAPTURES)
def test_a_failed_capture_is_named_with_its_line(trials, name):
    (outcomes, summary), (words, incident, source) = trials, FAILED_CAPTURES[name]
    told = summary.partition("Could not be captured in a graph:")[2].partition(f"\n  {incident}")[2]
    assert words in outcomes[name] and source in told.splitlines()[1] and "Refused:" not in summary


def test_inductor_is_the_only_thing_that_is_not_emulated(trials):
    outcomes, summary = trials
    assert "inductor is not emulated" in outcomes["compiled:inductor"]
    assert (
        summary.startswith("Not emulated:\n  torch.compile's back end inductor") and summary.count("is not emul") == 1
    )
