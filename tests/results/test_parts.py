"""A file's index saves time, and never changes an answer."""

import json
import os
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support.commands import ROOT
from support.records import case, run_of

from npucompat.analysis.merge import merge
from npucompat.cli import main, stored
from npucompat.errors import InputError
from npucompat.model.facts import Status
from npucompat.model.records import JUDGING_VERSION, Selection
from npucompat.results import parts
from npucompat.results.files import read_run, write_run
from npucompat.results.parts import ResultFile, kernels_by_operator, open_results
from npucompat.results.sharing import CasePool

SIN, COS, TAN = (f"{op}/functional/float32/4x5" for op in ("sin", "cos", "tan"))
TODAY = str(JUDGING_VERSION)
RUN = run_of(
    "2.9.0",
    case(SIN, kernels=("aclnnSin",)),
    case(COS, "fail", detail='错误\n"cases":[\n'),
    case("sin/out/float32/2x3", kernels=("aclnnCast",)),
    judging_version=TODAY,
)


@pytest.fixture
def path(tmp_path):
    write_run(tmp_path / "a.result.json", RUN)
    return tmp_path / "a.result.json"


def only(run, *ops):
    return replace(run, cases=[one for one in run.cases if one.op in ops])


def test_one_operator_is_read_without_the_others(path, monkeypatch):
    monkeypatch.setattr(parts, "read_run", None)
    file = ResultFile(path)
    assert (file.read(["sin"]), file.read(["cos"]), file.read()) == (only(RUN, "sin"), only(RUN, "cos"), RUN)
    assert kernels_by_operator([file]) == {"sin": {"aclnnSin", "aclnnCast"}, "cos": set()}
    assert [one["id"] for one in json.loads(path.read_bytes())["cases"]] == [one.id for one in RUN.cases]


@pytest.mark.parametrize(
    "saved",
    [
        lambda content: b"\xef\xbb\xbf" + content,
        lambda content: content.replace(b"\n", b"\r\n"),
        lambda content: content.rstrip(),
        lambda content: json.dumps(json.loads(content), indent=2, sort_keys=True).encode(),
        # These two leave each byte in its place.
        lambda content: content.replace(b'"id":"cos/', b'"id":"sin/').replace(b'4x5","status":"f', b'5x4","status":"f'),
        lambda content: content.replace(b'"pass"', b'"fail"'),
    ],
)
def test_a_changed_file_gives_what_it_now_says(path, saved):
    path.write_bytes(saved(path.read_bytes()))
    whole, file = read_run(path), ResultFile(path)
    assert len(whole.cases) == 3 and file.read(["sin"]) == only(whole, "sin")
    assert kernels_by_operator([file]).keys() == {one.op for one in whole.cases}


def test_no_part_of_a_file_opens(path):
    content = path.read_bytes()
    for end in range(0, len(content) - 1, 7):
        path.write_bytes(content[:end])
        with pytest.raises(InputError, match="cut short"):
            ResultFile(path)


def test_a_file_that_is_replaced_meanwhile_is_read_anew(path):
    file = ResultFile(path)
    write_run(path, later := run_of("2.9.0", case(TAN), case(SIN, "crash"), judging_version=TODAY, date="2028"))
    assert file.read(["sin"]) == only(later, "sin")


def test_a_pipe_is_read_once(path):
    os.mkfifo(pipe := path.with_name("pipe"))
    threading.Thread(target=pipe.write_bytes, args=[path.read_bytes()]).start()
    assert ResultFile(pipe).read() == RUN


def test_a_row_that_has_lost_cases_is_not_run(path):
    write_run(path, replace(RUN, case_counts={"cos": 2}))
    file = ResultFile(path)
    assert file.read() == read_run(path) and not file.read(file.unfinished()).complete


RUNS = st.builds(
    lambda version, statuses, judging, **fields: run_of(
        version,
        *(case(name, status) for name, status in statuses.items() if fields["selection"].includes(name[:3])),
        judging_version=judging,
        families=dict.fromkeys(("sin", "cos", "tan"), "elementwise"),
        **fields,
    ),
    st.sampled_from(["2.9.0", "2.10.0"]),
    st.fixed_dictionaries(dict.fromkeys((SIN, COS, TAN), st.sampled_from([Status.PASS, Status.FAIL, Status.NOT_RUN]))),
    st.sampled_from([TODAY, "3"]),
    selection=st.sampled_from([Selection(), Selection(ops=("sin", "cos")), Selection(shard=(1, 2))]),
    suite=st.sampled_from(["one", "two"]),
    date=st.sampled_from(["2026", "2027", "2028"]),
)


@given(st.lists(RUNS, min_size=1, max_size=4))
def test_parts_merge_as_the_whole_runs_do(tmp_path_factory, runs):
    folder = tmp_path_factory.mktemp("parts")
    for number, run in enumerate(runs):
        write_run(folder / f"{number}.result.json", run)
    files, sin = list(open_results([folder], CasePool())), Selection(ops=("sin",))
    assert list(stored.merged_in_turn(files, Selection())) == merge(runs)
    assert list(stored.merged_in_turn(files, sin)) == merge(runs, sin)
    assert [run.cases for run in stored.columns_with(files, ["sin"])] == [only(run, "sin").cases for run in merge(runs)]


def test_equal_cases_are_one_object_in_all_columns(tmp_path):
    for number, status in enumerate(["pass", "fail", "pass", "fail"]):
        run = run_of(f"2.{number}.0", case(SIN, status, reference=number), case(COS), judging_version=TODAY)
        write_run(tmp_path / f"{number}.result.json", run)
    runs = [file.read() for file in open_results([tmp_path], CasePool())]
    assert [run.cases[0].status for run in runs] == ["pass", "fail", "pass", "fail"]
    assert len({id(one) for run in runs for one in run.cases}) == 3


def test_a_folder_is_refused_at_its_second_column(path, capsys):
    write_run(path.with_name("b.result.json"), run_of("2.10.0", case(SIN)))
    path.with_name("c.result.json").write_text("never read")
    assert main(["check", str(path.parent), str(path)]) == 2
    assert "several columns, such as npu2.9.0, npu2.10.0" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["support/format1", "data/8029c3d", "data/886b4de"])
def test_a_file_of_an_earlier_layout_gives_the_answers_of_its_copy(tmp_path, capfd, name):
    original, copy = ROOT / f"tests/{name}.result.json", tmp_path / f"{name.partition('/')[2]}.result.json"
    write_run(copy, read_run(original))
    assert len(ResultFile(original).read().cases) == len(json.loads(original.read_bytes())["cases"])
    for words in ("show gelu --results {}", "grid {} --format csv", "grid {} --op gelu", "check {0} {0} --op gelu"):
        answers = [(main(words.format(file).split()), capfd.readouterr()) for file in (original, copy)]
        assert answers[0] == answers[1] and answers[0][0] != 2 and answers[0][1].out
