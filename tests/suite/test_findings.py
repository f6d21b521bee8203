"""The page of torch_npu's faults is true of the real wheels, on the emulator."""

import pytest
from support import findings
from support.commands import npucompat


@pytest.mark.parametrize("release", ["2.9.0", "2.9.0.post2"])
def test_a_release_shows_exactly_the_faults_that_list_it(release, tmp_path):
    done = npucompat("exec", release, "--device", "dry", "--", "python", findings.__file__, cwd=tmp_path, expect=None)
    _, entries = findings.read_page()
    assert done.stdout.splitlines() == [entry.title for entry in entries if release in entry.releases], done.stderr
    # Some snippets catch the error of a kernel whose output was not resized, so `exec` itself exits with 3.
    assert "exit code 0 (dry)" in done.stderr
