"""matrix.toml as people write it, and the order of versions."""

import contextlib
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import toml
from support.commands import ROOT, npucompat

from npucompat.errors import InputError
from npucompat.matrix import pairings
from npucompat.matrix.pythons import python_for
from npucompat.matrix.reader import read_matrix
from npucompat.matrix.versions import cann_order, cann_version

CLEAN = '[[combination]]\ntorch_npu = "2.9.0"\ncann = "8.3.RC1"\nsoc = "Ascend910B1"\n'
RELEASED = [
    "8.0.T13", "8.0.RC1", "8.0.RC2", "8.0.RC3", "8.0.0", "8.1.RC1.alpha001", "8.1.RC1", "8.2.RC2", "8.3.RC1",
    "8.5.0.alpha002", "8.5.0", "8.5.2", "9.0.0-beta.1", "9.0.0-beta.2", "9.0.0-rc.1", "9.0.0", "9.1.0", "10.0.0",
]  # fmt: skip


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("reader") / "matrix.toml"

    def read_text(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_matrix(path)

    return read_text


def test_the_shipped_matrix_has_the_vendors_pairings():
    asked = [combination.asked for combination in read_matrix(ROOT / "matrix.toml").combinations]
    assert [(one.torch, one.torch_npu, one.cann) for one in asked] == [
        ("2.9.0", "2.9.0", "8.5.0"),
        ("2.9.0", "2.9.0.post2", "9.0.0"),
        ("2.9.0", "2.9.0.post6", "9.1.0"),
        ("2.12.0", "2.12.0", "9.1.0"),
    ]


def test_lists_multiply_and_unlisted_combinations_are_marked(read):
    matrix = read(
        '[defaults]\npython = "3.11"\n[[combination]]\nid = "x"\ntorch_npu = ["2.9.0", "2.10.0"]\ncann = '
        '["8.5.0", "9.0.0"]\n'
    )
    assert [(entry.id, bool(entry.asked.unlisted)) for entry in matrix.combinations] == [
        ("x-npu2.9.0-cann8.5.0", False),
        ("x-npu2.9.0-cann9.0.0", True),
        ("x-npu2.10.0-cann8.5.0", True),
        ("x-npu2.10.0-cann9.0.0", False),
    ]


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("[[", "\ufeff[["),
        ("\n", "\r\n"),
        (" = ", "   =\t"),
        ("torch_npu", "torch-npu"),
        ("torch_npu", "Torch_NPU"),
        ("combination", "Combination"),
        ("8.3.RC1", "8.3.rc1"),
        ("8.3.RC1", "CANN 8.3.RC1"),
        ("2.9.0", "v2.9.0"),
        ("2.9.0", "2.9.0+cpu"),
        ("2.9.0", " 2.9 "),
        ("Ascend910B1", "910b1"),
        ('"2.9.0"', '["2.9.0", "v2.9.0"]'),
    ],
)
def test_ordinary_spellings_give_the_same_matrix(read, clean, typed):
    assert read(CLEAN.replace(clean, typed)) == read(CLEAN)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("torch = 2.10", '[[combination]] 1: torch: 2.10 needs quotes. Write "2.10"'),
        ("python = 3.10", 'Write "3.10"'),
        ("torch = 2.9.0", "need straight quotes"),
        ("torch = “2.9.0”", "need straight quotes"),
        ('trch = "2.9.0"', "Did you mean 'torch'"),
        ('torch = ">=2.9"', "one exact version"),
        ("torch = []", "the list is empty"),
        ('id = "../../etc"', "cannot be an id"),
        ('id = "-rf"', "cannot be an id"),
        ('packages = ["--index-url=http://localhost"]', "Installer options are not taken"),
        ('python = "3.11; true"', "not a Python"),
        ('jit_compile = "yes"', "true or false"),
        ('torch-npu = "2.9.0"', "given twice"),
        (CLEAN, "is there already"),
        ('[cann.9.1.0]\npath = "x"', "needs quotes"),
        ('[[accept]]\nop = "gelu"', "reason: this is missing"),
        ('[[note]]\nop = "gelu"\ntext = "x"\nlink = "javascript:x"', "not a URL"),
        ('[suite]\ntests = ["nothing*.py"]', "names no file"),
        (
            f"torch = {json.dumps([f'2.{n}' for n in range(40)])}\npython = "
            f"{json.dumps([f'3.{n}' for n in range(10, 50)])}",
            "more than 1000",
        ),
        ("#" * 2**20, "at most 1 MiB"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_is_named_with_its_file(read, line, complaint):
    with pytest.raises(InputError, match=rf"matrix\.toml.*{re.escape(complaint)}"):
        read(f"{CLEAN}{line}\n")


def test_another_encoding_is_named(read):
    with pytest.raises(InputError, match="not UTF-8"):
        read(CLEAN.encode("utf-16"))


VALUES = st.recursive(
    st.text(max_size=8) | st.sampled_from(["2.9.0", "8.5.0", "3.11"]) | st.integers() | st.booleans(),
    st.lists,
    max_leaves=4,
)
KEYS = st.sampled_from(
    [
        "id",
        "torch",
        "torch_npu",
        "cann",
        "python",
        "soc",
        "packages",
        "env",
        "inf_nan",
        "op",
        "path",
        "timeout",
        "tests",
    ]
)
HEADINGS = st.sampled_from(
    ["[[combination]]", "[defaults]", "[suite]", "[install]", "[[note]]", "[[tolerance]]", '[cann."9.0.0"]', "[cann]"]
)


@given(HEADINGS, st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_table_gives_a_matrix_or_a_message(read, heading, table):
    text = "\n".join(
        [CLEAN, heading, *(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items())]
    )
    with contextlib.suppress(InputError):
        assert all("/" not in entry.id and entry.id[0] not in ".-" for entry in read(text).combinations)


@given(st.permutations(RELEASED), st.sampled_from([str.lower, str.upper, "CANN {}".format, " v{} ".format]))
def test_cann_versions_sort_as_released_however_they_are_spelt(shuffled, spell):
    assert [cann_version(text) for text in sorted(map(spell, shuffled), key=cann_order)] == RELEASED


def test_torch_npu_sorts_as_released():
    released = [
        "2.9.0",
        "2.9.0.post2",
        "2.9.0.post4",
        "2.9.0.post3",
        "2.9.0.post6",
        "2.9.0.post8",
        "2.9.0.post7",
        "2.9.0.post9",
        "2.10.0",
    ]
    assert sorted(sorted(released), key=pairings.release_order) == released
    assert not pairings.is_preview("2.4.0") and pairings.is_preview("2.4.0rc1")
    assert list(filter(pairings.is_preview, released)) == ["2.9.0.post3", "2.9.0.post7"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--op", "gleu"], "or 'gelu'?"),
        (["--dtype", "flaot16"], "Did you mean 'float16'"),
        (["--shard", "5/4"], "I/N"),
        (["nope"], "no combination"),
    ],
)
def test_bad_options_are_refused_before_any_install(tmp_path, words, complaint):
    (tmp_path / "matrix.toml").write_text(CLEAN)
    done = npucompat("matrix", *words, cwd=tmp_path, expect=2)
    assert complaint in done.stderr and not (tmp_path / "npucompat-results").exists()


def test_the_noxfile_asks_for_the_projects_dependencies():
    header = (ROOT / "noxfile.py").read_text().split("# ///")[1].removeprefix(" script").replace("\n#", "\n")
    assert (
        toml.decode(header)["dependencies"]
        == toml.decode((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    )


@pytest.mark.parametrize(
    ("torch_npu", "running", "chosen"),
    [
        ("2.9.0.post2", "3.13", {"3.13"}),
        ("2.9.0", "3.12", {"3.12"}),
        ("2.9.0", "3.13", {"3.12", "3.11", "3.10"}),
        ("2.8.0", "3.12", {"3.11", "3.10"}),
        ("2.2.0", "3.11", {"3.10"}),
        ("", "3.14", {"3.14"}),
    ],
)
def test_the_default_python_is_one_that_has_a_wheel(torch_npu, running, chosen):
    assert python_for(torch_npu, running) in chosen
