"""Ranges of releases in matrix.toml, and the index that tells which there are."""

import json
import sys
import time

import pytest
from support import index
from support.commands import ROOT, npucompat, run
from support.records import case, run_of

from npucompat.environment import releases
from npucompat.errors import InputError
from npucompat.matrix.published import Published
from npucompat.matrix.pythons import RUNNING_PYTHON, every_python
from npucompat.matrix.reader import read_matrix
from npucompat.results.files import write_run

# In the vendor's order, in which the beta 2.9.0.post3 follows 2.9.0.post4.
ALL = "2.4.0 2.8.0 2.9.0rc1 2.9.0 2.9.0.post2 2.9.0.post4 2.9.0.post3 2.9.1 2.10.0rc1 2.10.0 2.10.0.post2"
NINE = "2.9.0 2.9.0.post2 2.9.0.post4 2.9.1"
WHEELS = dict.fromkeys(sorted(ALL.split()), tuple(every_python())) | {"2.4.0": ("3.10",)}


@pytest.fixture
def read(tmp_path):
    def read_text(text, wheels=WHEELS):
        (tmp_path / "matrix.toml").write_text(text)
        return read_matrix(tmp_path / "matrix.toml", lambda _: Published(wheels=wheels))

    return read_text


def entry(torch_npu, more=""):
    return f"[[combination]]\ntorch_npu = {json.dumps(torch_npu)}\n{more}\n"


def versions(matrix):
    return " ".join(one.asked.torch_npu for one in matrix.combinations)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        *((typed, NINE) for typed in ("2.9.*", " == v2.9. * ", "2.9.X", "~=2.9.0", ">= 2.9 , < 2.10,", ">2.8 <=2.9")),
        ("*", f"2.4.0 2.8.0 {NINE} 2.10.0 2.10.0.post2"),
        ("~=2.9", f"{NINE} 2.10.0 2.10.0.post2"),
        ("2.9.0.*", "2.9.0 2.9.0.post2 2.9.0.post4"),
        ("~=2.9.0.post2", "2.9.0.post2 2.9.0.post4 2.9.1"),
        (">2.9.0,<2.10", "2.9.0.post2 2.9.0.post4 2.9.1"),
        ("<=2.9.0", "2.4.0 2.8.0 2.9.0"),
        ("<2.9.0.post2", "2.4.0 2.8.0 2.9.0"),
        (">2.9", "2.10.0 2.10.0.post2"),
        ("2.9.*,!=2.9.0", "2.9.0.post2 2.9.0.post4 2.9.1"),
        ("!=2.9.*", "2.4.0 2.8.0 2.10.0 2.10.0.post2"),
        (["2.10.*", "2.9.0.post3", ">=2.9.1", "2.10.0"], "2.9.0.post3 2.9.1 2.10.0 2.10.0.post2"),
    ],
)
def test_a_range_stands_for_the_releases_that_a_user_expects(read, typed, expected):
    assert versions(read(entry(typed))) == expected


def test_betas_come_on_request_and_in_the_vendors_order(read):
    assert versions(read(entry("*", "betas = true"))) == ALL
    defaults = '[defaults]\nbetas = true\ntorch_npu = ">=2.9,<2.10"\n[[combination]]\n'
    assert versions(read(defaults)) == "2.9.0rc1 2.9.0 2.9.0.post2 2.9.0.post4 2.9.0.post3 2.9.1"
    assert versions(read(f"{defaults}betas = false")) == NINE


def test_a_release_counts_only_for_the_pythons_that_have_its_wheel(read):
    found = read(entry("<2.9", 'python = ["3.10", "3.11.4"]')).combinations
    assert [(one.asked.torch_npu, one.asked.python) for one in found] == [
        ("2.4.0", "3.10"), ("2.8.0", "3.10"), ("2.8.0", "3.11.4"),
    ]  # fmt: skip
    assert read(entry("2.4.*")).combinations[0].asked.python == "3.10"


@pytest.mark.parametrize("name", ["", 'id = "x"'])
def test_a_new_release_changes_no_other_combination_and_is_unlisted(read, name):
    (before,) = read(entry(">=2.10.0.post2", name)).combinations
    same, new = read(entry(">=2.10.0.post2", name), WHEELS | {"2.10.0.post90": (RUNNING_PYTHON,)}).combinations
    assert before == same == read(entry(["2.9.0", "2.10.0.post2"], name)).combinations[1]
    assert (new.asked.torch, new.asked.cann) == ("2.10.0", "9.2.0") and "no pairing" in new.asked.unlisted


def test_overlaps_give_a_combination_once(read):
    matrix = read(entry("2.9.0") + entry("2.9.*") + entry(">=2.9.1,<=2.10.0") + entry("2.10.0"))
    assert versions(matrix) == f"{NINE} 2.10.0"
    assert [" ".join(one.releases) for one in matrix.ranges] == [NINE, "2.9.1 2.10.0"]
    with pytest.raises(InputError, match="is there already"):
        read(entry("2.9.*", 'id = "x"') + entry("2.9.0.*", 'id = "x"\nconv_hf32 = false'))


@pytest.mark.parametrize(
    ("typed", "more", "complaint"),
    [
        ("2.3.*", "", "matches no published release. They go from 2.4.0 to 2.10.0.post2"),
        (["2.9.0", ">2.10,<2.6"], "", "matches no published release"),
        (">=2.9.0rc1,<=2.9.0rc2", "", "only betas, such as 2.9.0rc1"),
        ("2.4.*", 'python = "3.12"', "no wheel for Python 3.12"),
        ("2.9.0, 2.10.0", "", "Write a list"),
        ("2.9.*", 'betas = "yes"', "true or false"),
        *((typed, "", "not a version or a range") for typed in ("", ",", "2.*.0", "~=2", ">=", "=>2.9", "latest")),
    ],
)
def test_a_range_that_cannot_be_meant_is_named(read, typed, more, complaint):
    with pytest.raises(InputError, match=rf"matrix\.toml: \[\[combination\]\] 1: .*{complaint}"):
        read(entry(typed, more))


def test_the_example_has_every_release_for_its_python(read):
    assert versions(read((ROOT / "examples/all-releases.toml").read_text())) == f"2.8.0 {NINE} 2.10.0 2.10.0.post2"


@pytest.fixture
def server(tmp_path, monkeypatch):
    index.add_wheels(tmp_path / "wheels", "2.9.0", "2.9.0.post2", "2.9.0.post3")
    (tmp_path / "matrix.toml").write_text(entry("2.9.*"))
    with index.serving(tmp_path / "wheels") as server:
        for name, value in index.only(tmp_path, PIP_INDEX_URL=server.url).items():
            monkeypatch.setenv(name, value)
        yield server


def asked_now(*pythons):
    return releases.published.__wrapped__(frozenset(pythons))


@pytest.mark.parametrize("place", ["index", "folder"])
def test_the_releases_are_those_with_a_wheel_for_this_machine(server, monkeypatch, place):
    index.add_wheels(server.folder, "2.9.0.post4", machine="riscv64")
    index.add_wheels(server.folder, "2.9.0.post6", pythons=["3.9"])
    index.add_wheels(server.folder, "2.30.0rc1", "2.30.0", pythons=["3.13"], requires=">=3.13")
    (server.folder / "torch_npu-2.9.0.post8.tar.gz").touch()
    if place == "folder":
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_FIND_LINKS", str(server.folder))
    else:
        index.add_wheels(server.folder, "2.9.0.post9")
        server.yanked.add("2.9.0.post9")
    found = asked_now("")
    with_wheels = list(filter(found.has_wheel, found.releases(True)))
    assert with_wheels == ["2.9.0", "2.9.0.post2", "2.9.0.post3", "2.30.0rc1", "2.30.0"]
    assert found.python_for("2.30.0") == "3.13" and set(server.requests) <= {"/simple/torch-npu/"}


def test_known_releases_cost_no_request_each(server):
    asked_now("3.11")
    index.add_wheels(server.folder, "2.9.0.post4")
    assert asked_now("3.11").releases(False)[-1] == "2.9.0.post4"
    server.requests.clear()
    assert len(asked_now("3.11").wheels) == 4 and len(server.requests) == 3


def test_an_index_that_hangs_or_refuses_the_login_gives_way_to_the_remembered_list(server, monkeypatch, capsys):
    earlier = asked_now("3.11")
    with monkeypatch.context() as patch:
        patch.setenv("PIP_INDEX_URL", server.url.replace("s3cr3t", "s3cr3t2"))
        assert asked_now("3.11").remembered_on == earlier.date
    server.awake.clear()
    monkeypatch.setattr(releases, "_SHORT_WAIT", 0.3)
    started = time.monotonic()
    assert asked_now("3.11").wheels == earlier.wheels and time.monotonic() - started < 5
    told = capsys.readouterr().err
    assert "refuses your login" in told and "within 0.3 seconds" in told and "s3cr3t" not in told


def test_stored_results_open_while_the_index_is_down(server, tmp_path):
    name = "torch2.9.0-npu2.9.0-cann8.5.0"
    write_run(tmp_path / "r/a.result.json", run_of("2.9.0", case("sin/out/float32/a"), name=name))
    server.status = 503
    assert "none are remembered" in npucompat("list", cwd=tmp_path, expect=1).stderr
    assert name in npucompat("grid", "r", "--matrix", "matrix.toml", "--format", "md", cwd=tmp_path).stdout
    server.status = 200
    listed = json.loads(npucompat("list", "--json", cwd=tmp_path).stdout)
    assert [(one["torch_npu"], one["range"]) for one in listed] == [("2.9.0", "2.9.*"), ("2.9.0.post2", "2.9.*")]
    server.status = 503
    done = npucompat("grid", "r", "--matrix", "matrix.toml", "--format", "html", cwd=tmp_path)
    assert "stands for 2 releases (by the list remembered from" in done.stdout and "2.9.0, 2.9.0.post2" in done.stdout
    assert "remembered" in done.stderr and "s3cr3t" not in done.stderr + done.stdout
    server.requests.clear()
    npucompat("show", "sin", "--results", "r", cwd=tmp_path)
    npucompat("check", "r", "r", "--op", "sin", cwd=tmp_path)
    sessions = run([sys.executable, "-m", "nox", "-f", ROOT / "noxfile.py", "-l"], tmp_path, {"PWD": str(tmp_path)})
    assert f"measure({name})" in sessions.stdout and not server.requests
