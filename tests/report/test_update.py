"""`grid --update` changes only the table of a file."""

import os

import pytest
from support.commands import ROOT, npucompat
from support.records import case, run_of

from npucompat.errors import InputError
from npucompat.files import write_atomically
from npucompat.report.markdown import END, START, spliced
from npucompat.results.files import write_run

PAIR = f"{START}\nprose\n{END}\n"
QUOTES = {
    "inline": f"Put `{START}`, then some prose, and `{END}` in a file.\n",
    "fenced": f"```\n{PAIR}```\n",
    "tildes": f"~~~md\n{PAIR}~~~\n",
    "nested fences": f"````\n```\n{PAIR}```\n````\n",
    "fenced in a list": f"- ```\n  {START}\n  prose\n  {END}\n  ```\n",
    "indented": f"Like this:\n\n    {START}\n    prose\n    {END}\n",
    "the manual": (ROOT / "docs/publishing.md").read_text("utf-8"),
}
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


@pytest.fixture
def readme(tmp_path):
    write_run(tmp_path / "npucompat-results/a.result.json", run_of("2.9.0", case("sin/out/float32/a")))
    return tmp_path / "README.md"


@pytest.mark.parametrize("quote", QUOTES.values(), ids=QUOTES)
def test_quoted_markers_do_not_count(quote):
    with pytest.raises(InputError, match="lines of their own"):
        spliced(quote.encode(), "table\n", "README.md")
    updated = spliced(f"{quote}\n{PAIR}\n{quote}".encode(), "table\n", "README.md")
    assert updated.decode() == f"{quote}\n{START}\n\ntable\n\n{END}\n\n{quote}"


@pytest.mark.parametrize("document", [PAIR * 2, f"{END}\n{START}\n", f"{END}\n{PAIR}", f"{START}\n", ""])
def test_markers_that_are_no_pair_are_refused(document):
    with pytest.raises(InputError, match="once each"):
        spliced(document.encode(), "table\n", "README.md")


def test_a_bom_line_endings_and_stray_spaces_stay():
    start, end = f"\ufeff {START} \t\r\n", f"  {END} \r\n中文\n"
    updated = spliced(f"{start}old\r\n{end}".encode(), "table\n", "README.md")
    assert updated.decode() == f"{start}\r\ntable\r\n\r\n{end}"
    assert spliced(updated, "table\n", "README.md") == updated


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_a_file_that_is_not_utf8_is_refused_and_untouched(readme, encoding):
    readme.write_bytes(content := f"算子\n{PAIR}".encode(encoding))
    assert "not UTF-8" in npucompat("grid", "--update", readme, cwd=readme.parent, expect=2).stderr
    assert readme.read_bytes() == content


@as_root
def test_root_leaves_a_readme_to_its_owner(readme):
    readme.write_text(PAIR)
    os.chown(readme, 1234, 5678)
    npucompat("grid", "--update", readme, cwd=readme.parent)
    assert "`sin`" in readme.read_text("utf-8") and (readme.stat().st_uid, readme.stat().st_gid) == (1234, 5678)


@as_root
def test_any_replaced_file_keeps_its_owner_group_and_mode(tmp_path):
    (file := tmp_path / "file").touch()
    os.chown(file, 1234, 5678)
    file.chmod(0o2750)
    write_atomically(file, b"new")
    assert (file.stat().st_uid, file.stat().st_gid, file.stat().st_mode & 0o7777) == (1234, 5678, 0o2750)
