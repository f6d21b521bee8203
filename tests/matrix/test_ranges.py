"""Ranges of releases in matrix.toml."""

import json

import pytest
from support.commands import ROOT

from npucompat.errors import InputError
from npucompat.matrix.published import Published
from npucompat.matrix.pythons import PYTHONS, RUNNING_PYTHON
from npucompat.matrix.reader import read_matrix

# In the vendor's order, in which the beta 2.9.0.post3 follows 2.9.0.post4.
ALL = "2.4.0 2.8.0 2.9.0rc1 2.9.0 2.9.0.post2 2.9.0.post4 2.9.0.post3 2.9.1 2.10.0rc1 2.10.0 2.10.0.post2"
NINE = "2.9.0 2.9.0.post2 2.9.0.post4 2.9.1"
WHEELS = dict.fromkeys(sorted(ALL.split()), tuple(PYTHONS)) | {"2.4.0": ("3.10",)}


@pytest.fixture
def read(tmp_path):
    def read_text(text, wheels=WHEELS):
        (tmp_path / "matrix.toml").write_text(text)
        return read_matrix(tmp_path / "matrix.toml", lambda: Published(wheels=wheels))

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
