"""The known faults and their workarounds are true of the real wheels, on the emulator."""

import runpy

import pytest
from support import findings as runner
from support.commands import ROOT, npucompat

from npucompat.known.entries import Findings
from npucompat.known.faults import INDEX

FINDINGS = Findings()
RELEASES = ["2.9.0", "2.9.0.post2"]


def holding(combination, names, folder):
    command = "exec", combination, "--device", "dry", "--", "python", runner.__file__, *names
    done = npucompat(*command, cwd=folder, expect=None)
    # Some snippets catch the error of a kernel whose output was not resized, so `exec` itself exits with 3.
    assert "exit code 0 (dry)" in done.stderr
    return done.stdout.splitlines(), done.stderr


def workarounds_for(release):
    """To save time, a workaround runs only on the first of these releases for which it is offered."""
    return [
        name
        for name, (_, releases) in runner.workarounds_of(FINDINGS).items()
        if next((one for one in RELEASES if one in releases), None) == release
    ]


@pytest.mark.parametrize("release", RELEASES)
def test_a_release_shows_exactly_the_faults_that_list_it_and_their_workarounds_help(release, tmp_path):
    workarounds = workarounds_for(release)
    held, errors = holding(release, [entry.id for entry in FINDINGS.entries] + workarounds, tmp_path)
    listed = [entry.id for entry in FINDINGS.entries if release in FINDINGS.expanded(entry.releases)]
    assert held == listed + workarounds, errors


def test_the_switch_of_newer_releases_cures_gelu(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_NPU_USE_COMPATIBLE_IMPL", "1")
    held, errors = holding("current", ["gelu-tanh", "gelu-tanh/0"], tmp_path)
    assert held == ["gelu-tanh/0"], errors


def test_the_document_and_the_index_are_current():
    tool = runpy.run_path(str(ROOT / "tools/write_findings.py"))
    assert tool["page"](FINDINGS) == tool["PAGE"].read_text("utf-8")
    assert tool["index"](FINDINGS) == INDEX.read_text("utf-8")


def test_each_entry_is_whole():
    entries = FINDINGS.entries
    assert len({entry.id for entry in entries}) == len({entry.anchor for entry in entries}) == len(entries)
    for entry in entries:
        assert set(FINDINGS.expanded(entry.releases)) <= set(FINDINGS.expanded(entry.tried)), entry.id
        # A sign that names no kind of failure would claim every failure of its operators.
        assert all(sign.checks or sign.message or sign.statuses for sign in entry.signs), entry.id
        for trial in entry.workarounds:
            assert trial.suits.dtypes and FINDINGS.releases_of(trial, entry) and "\n" not in trial.code, entry.id
        for english, chinese in (entry.cause, *(trial.text for trial in entry.workarounds)):
            assert english.isascii() and english.endswith(".") and chinese.endswith("。"), entry.id
